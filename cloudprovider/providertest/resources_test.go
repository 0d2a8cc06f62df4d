package providertest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

func resourceHarness(cloud *fake.Cloud) providertest.Harness {
	h, made := harnessFor(cloud), 0
	h.CreateResource = func(_ context.Context, spec providertest.ResourceSpec) (cp.ResourceRef, error) {
		made++
		r := fake.Resource{
			Type: cp.ResourceType(spec.Role), ID: fmt.Sprint("r-", made), Cluster: spec.Cluster, Shared: spec.Shared, Network: spec.Network.ID,
			RunsCode: spec.Role == providertest.RoleInstance, HoldsData: spec.Role == providertest.RoleDataDisk, DeleteTakes: 5 * time.Second,
		}
		cloud.AddResources(r)
		return r.Ref(), nil
	}
	h.CreateProtectedResource = func(_ context.Context, spec providertest.ResourceSpec) (cp.ResourceRef, error) {
		r := fake.Resource{Type: "instance", ID: "protected", Cluster: spec.Cluster, Network: spec.Network.ID, RunsCode: true, Protected: true}
		cloud.AddResources(r)
		return r.Ref(), nil
	}
	h.RemoveResource = func(_ context.Context, ref cp.ResourceRef) error {
		cloud.RemoveResource(ref.ID)
		return nil
	}
	return h
}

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

func (f flawedResources) DeleteResources(ctx context.Context, req cp.DeleteResourcesRequest) ([]cp.DeleteResult, error) {
	results, err := f.cloud.Capabilities().Resources.DeleteResources(ctx, req)
	for i := 0; f.deleted != nil && i < len(results); i++ {
		results[i].Err = f.deleted(f.cloud, results[i].Err)
	}
	return results, err
}

func (f flawedResources) LookupResources(ctx context.Context, req cp.LookupResourcesRequest) ([]cp.ResourceStatus, error) {
	statuses, err := f.cloud.Capabilities().Resources.LookupResources(ctx, req)
	return throughResult(f.looked, statuses, err)
}

func TestTheFakesResourcesPassAndAreLeftClean(t *testing.T) {
	for _, fault := range []fake.Fault{{}, {Latency: time.Second, Lag: 10 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			cloud := fake.NewCloud(fake.CloudOptions{})
			cloud.Inject(fault)
			if err := providertest.Check(t.Context(), flawedResources{cloud: cloud}, resourceHarness(cloud)); err != nil {
				t.Error(err)
			}
			if left := cloud.Resources(); len(left) > 0 || cloud.CallCount(fake.DeleteResources) == 0 {
				t.Errorf("left behind %v after %d deletes", left, cloud.CallCount(fake.DeleteResources))
			}
		})
	}
}

// alsoOwning lists as owned whatever matches, in place of what the fake says.
func alsoOwning(match func(cp.ListResourcesRequest, fake.Resource) bool) flawedResources {
	return flawedResources{listing: func(cloud *fake.Cloud, req cp.ListResourcesRequest, listed []cp.Resource) []cp.Resource {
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

func TestFlawedResourcesAreCaught(t *testing.T) {
	type request = cp.ListResourcesRequest
	for want, provider := range map[string]flawedResources{
		`marked for "providertest-2" is listed as Owned`: alsoOwning(func(req request, r fake.Resource) bool { return strings.HasPrefix(r.Cluster, req.ClusterName) }),
		`marked for "xprovidertest" is listed as Owned`:  alsoOwning(func(req request, r fake.Resource) bool { return strings.HasSuffix(r.Cluster, req.ClusterName) }),
		"a mark wins over a claim":                       alsoOwning(func(req request, r fake.Resource) bool { return slices.Contains(req.Claimed, r.Ref()) }),
		"only an owned network has leftovers":            alsoOwning(func(_ request, r fake.Resource) bool { return r.Cluster == "" && r.Network != "" }),
		"list it as Shared":                              mistaking(cp.OwnershipShared, cp.OwnershipOwned),
		"list it as Foreign":                             mistaking(cp.OwnershipForeign, cp.OwnershipLeftover),
		"list it as Leftover":                            mistaking(cp.OwnershipLeftover, cp.OwnershipOwned),
		"set HoldsData":                                  {each: func(r *cp.Resource) { r.HoldsData = false }},
		"set Protection":                                 {each: func(r *cp.Resource) { r.Protection = "" }},
		"RunsCode=false":                                 {each: func(r *cp.Resource) { r.RunsCode = false }},
		"set Blocks or BlockedBy":                        {each: func(r *cp.Resource) { r.Blocks, r.BlockedBy = nil, r.Blocks }},
		"list each resource once":                        {listing: func(_ *fake.Cloud, _ request, l []cp.Resource) []cp.Resource { return slices.Concat(l, l) }},
		"leaves out a network that exists":               {listErr: func(error) error { return nil }},
		"the kind cloudprovider.ErrInUse":                losingKind(cp.ErrInUse),
		"the kind cloudprovider.ErrNotFound":             losingKind(cp.ErrNotFound),
		"must touch nothing else": {deleted: func(cloud *fake.Cloud, err error) error {
			for _, r := range cloud.Resources() {
				cloud.RemoveResource(r.ID)
			}
			return err
		}},
		"in the request's order, whether": {looked: func(s []cp.ResourceStatus, err error) ([]cp.ResourceStatus, error) {
			slices.Reverse(s)
			return s, err
		}},
		"says that a network that exists is gone": {looked: func(s []cp.ResourceStatus, err error) ([]cp.ResourceStatus, error) {
			if err != nil {
				return []cp.ResourceStatus{{Gone: true}}, nil
			}
			return s, nil
		}},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				provider.cloud = fake.NewCloud(fake.CloudOptions{})
				wantBreach(t, providertest.Check(t.Context(), provider, resourceHarness(provider.cloud)), want)
			})
		})
	}
}

func TestResourcesThatTheHarnessCannotMakeAreLeftOut(t *testing.T) {
	cloud := fake.NewCloud(fake.CloudOptions{})
	h := resourceHarness(cloud)
	h.CreateResource = func(context.Context, providertest.ResourceSpec) (cp.ResourceRef, error) {
		return cp.ResourceRef{}, errors.ErrUnsupported
	}
	if err := providertest.Check(t.Context(), flawedResources{cloud: cloud}, h); err != nil {
		t.Error(err)
	}
	h.RemoveResource = nil
	wantBreach(t, providertest.Check(t.Context(), flawedResources{cloud: cloud}, h), "set Harness.RemoveResource")
}
