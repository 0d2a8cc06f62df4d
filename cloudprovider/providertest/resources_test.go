package providertest_test

import (
	"context"
	"errors"
	"slices"
	"strings"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// flawedResources is the fake's Resources alone, with a flaw. Each flaw may be nil.
type flawedResources struct {
	cloud *fake.Cloud

	listing func(*fake.Cloud, cp.ListResourcesRequest, []cp.Resource) []cp.Resource
	each    func(*cp.Resource)
	listErr func(error) error
	deleted func(*fake.Cloud, error) error
	looked  func([]cp.ResourceStatus, error) ([]cp.ResourceStatus, error)
}

func (f flawedResources) Name() string                  { return "flawed" }
func (f flawedResources) Capabilities() cp.Capabilities { return cp.Capabilities{Resources: f} }

func (f flawedResources) ListResources(ctx context.Context, req cp.ListResourcesRequest) (cp.Inventory, error) {
	inventory, err := f.cloud.Capabilities().Resources.ListResources(ctx, req)
	if f.listing != nil {
		inventory.Resources = f.listing(f.cloud, req, inventory.Resources)
	}
	for i := 0; f.each != nil && i < len(inventory.Resources); i++ {
		f.each(&inventory.Resources[i])
	}
	return inventory, through(f.listErr, err)
}

func (f flawedResources) DeleteResources(
	ctx context.Context, req cp.DeleteResourcesRequest,
) ([]cp.DeleteResult, error) {
	results, err := f.cloud.Capabilities().Resources.DeleteResources(ctx, req)
	for i := 0; f.deleted != nil && i < len(results); i++ {
		results[i].Err = f.deleted(f.cloud, results[i].Err)
	}
	return results, err
}

func (f flawedResources) LookupResources(
	ctx context.Context, req cp.LookupResourcesRequest,
) ([]cp.ResourceStatus, error) {
	statuses, err := f.cloud.Capabilities().Resources.LookupResources(ctx, req)
	return throughResult(f.looked, statuses, err)
}

func (f flawedResources) on(cloud *fake.Cloud) cp.CloudProvider {
	f.cloud = cloud
	return f
}

// alsoOwning lists as owned whatever matches, in place of what the fake says.
func alsoOwning(match func(cp.ListResourcesRequest, fake.Resource) bool) flawedResources {
	return flawedResources{listing: func(cloud *fake.Cloud, req cp.ListResourcesRequest,
		listed []cp.Resource) []cp.Resource {
		for _, r := range cloud.Resources() {
			if match(req, r) {
				listed = slices.DeleteFunc(listed, func(l cp.Resource) bool { return l.ID == r.ID })
				listed = append(listed, cp.Resource{ResourceRef: r.Ref(), Ownership: cp.OwnershipOwned})
			}
		}
		return listed
	}}
}

func mistaking(truth, listedAs cp.Ownership) flawedResources {
	return flawedResources{each: func(r *cp.Resource) {
		if r.Ownership == truth {
			r.Ownership = listedAs
		}
	}}
}

func losingKind(kind error) flawedResources {
	return flawedResources{deleted: func(_ *fake.Cloud, err error) error {
		if errors.Is(err, kind) {
			return errors.New("refused")
		}
		return err
	}}
}

func resourceFlaws() []flaw {
	type request = cp.ListResourcesRequest
	const mark, shared = "only this cluster's mark makes a resource owned", "a shared mark wins"
	const leftover, inUse = "an unmarked firewall in an owned network is a leftover",
		"a network is in use until it is empty"
	return []flaw{
		{mark, `marked for "providertest-2" is listed as Owned`, alsoOwning(func(req request, r fake.Resource) bool {
			return strings.HasPrefix(r.Cluster, req.ClusterName)
		})},
		{mark, `marked for "xprovidertest" is listed as Owned`, alsoOwning(func(req request, r fake.Resource) bool {
			return strings.HasSuffix(r.Cluster, req.ClusterName)
		})},
		{mark, "a mark wins over a claim", alsoOwning(func(req request, r fake.Resource) bool {
			return slices.Contains(req.Claimed, r.Ref())
		})},
		{mark, "list each resource once",
			flawedResources{listing: func(_ *fake.Cloud, _ request, l []cp.Resource) []cp.Resource {
				return slices.Concat(l, l)
			}}},
		{shared, "only an owned network has leftovers", alsoOwning(func(_ request, r fake.Resource) bool {
			return r.Cluster == "" && r.Network != ""
		})},
		{shared, "list it as Shared", mistaking(cp.OwnershipShared, cp.OwnershipOwned)},
		{"a data disk says that it holds data", "set HoldsData", flawedResources{each: func(r *cp.Resource) {
			r.HoldsData = false
		}}},
		{leftover, "list it as Leftover", mistaking(cp.OwnershipLeftover, cp.OwnershipOwned)},
		{leftover, "set Blocks or BlockedBy", flawedResources{each: func(r *cp.Resource) {
			r.Blocks, r.BlockedBy = nil, r.Blocks
		}}},
		{"another cluster's firewall in an owned network is foreign", "list it as Foreign",
			mistaking(cp.OwnershipForeign, cp.OwnershipLeftover)},
		{"an unmarked instance in an owned network runs code", "RunsCode=false",
			flawedResources{each: func(r *cp.Resource) { r.RunsCode = false }}},
		{"a protected instance says so", "set Protection", flawedResources{each: func(r *cp.Resource) {
			r.Protection = ""
		}}},
		{inUse, "the kind cloudprovider.ErrInUse", losingKind(cp.ErrInUse)},
		{inUse, "the kind cloudprovider.ErrNotFound", losingKind(cp.ErrNotFound)},
		{inUse, "must touch nothing else", flawedResources{deleted: func(cloud *fake.Cloud, err error) error {
			for _, r := range cloud.Resources() {
				cloud.RemoveResource(r.ID)
			}
			return err
		}}},
		{inUse, "in the request's order, whether",
			flawedResources{looked: func(s []cp.ResourceStatus, err error) ([]cp.ResourceStatus, error) {
				slices.Reverse(s)
				return s, err
			}}},
		{"throttling has its kind", "leaves out a network that exists", flawedResources{listErr: func(error) error {
			return nil
		}}},
		{"throttling has its kind", "says that a network that exists is gone",
			flawedResources{looked: func(s []cp.ResourceStatus, err error) ([]cp.ResourceStatus, error) {
				if err != nil {
					return []cp.ResourceStatus{{Gone: true}}, nil
				}
				return s, nil
			}}},
	}
}
