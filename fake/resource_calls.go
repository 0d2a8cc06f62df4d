package fake

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Where the fake says that it looked for resources.
const (
	resourceAccount = "fake-account"
	resourceRegion  = "region-1"
)

type resourceAPI struct{ *Cloud }

func (c resourceAPI) ListResources(ctx context.Context, req cloudprovider.ListResourcesRequest) (cloudprovider.Inventory, error) {
	inventory := cloudprovider.Inventory{Account: resourceAccount, Region: resourceRegion}
	err := c.call(ctx, ListResources, nil, func(e effects) error {
		if req.ClusterName == "" {
			return fmt.Errorf("%w: the cluster name is empty", cloudprovider.ErrInvalid)
		}
		if !e.hides() {
			view := resourceView{&c.resources, req, time.Now().Add(-e.lagFor())}
			inventory.Resources, inventory.Clusters, inventory.Refusal = view.list(), view.clusters(), view.refusal()
		}
		return nil
	})
	if err != nil {
		return cloudprovider.Inventory{}, err
	}
	return inventory, nil
}

// resourceView is the resources as one cluster saw them at one time.
type resourceView struct {
	*resourceStore
	req cloudprovider.ListResourcesRequest
	at  time.Time
}

// list returns what is marked for the cluster, and what is in the way of deleting that.
func (v resourceView) list() []cloudprovider.Resource {
	var listed []cloudprovider.Resource
	seen := map[*resource]bool{}
	add := func(r *resource) {
		if !seen[r] && !r.Unlisted && r.existsAt(v.at) {
			seen[r] = true
			listed = append(listed, v.describe(r))
		}
	}
	for _, r := range v.all {
		if r.Cluster == v.req.ClusterName || v.owns(r) {
			add(r)
		}
	}
	for i := 0; i < len(listed); i++ {
		if r := listed[i]; r.Ownership == cloudprovider.OwnershipOwned || r.Ownership == cloudprovider.OwnershipLeftover {
			for _, blocker := range slices.Concat(v.blockers[r.ID], v.needers[r.ID]) {
				add(blocker)
			}
		}
	}
	return listed
}

func (v resourceView) clusters() []string {
	names := map[string]bool{}
	for _, r := range v.all {
		if r.Cluster != "" && r.existsAt(v.at) {
			names[r.Cluster] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// refusal objects to machines in several networks, which may be two clusters of one name.
func (v resourceView) refusal() error {
	networks := map[string]bool{}
	for _, r := range v.all {
		if r.RunsCode && r.Network != "" && r.existsAt(v.at) && v.owns(r) {
			networks[r.Network] = true
		}
	}
	if len(networks) < 2 {
		return nil
	}
	return fmt.Errorf("%w: cluster %q has machines in the networks %v, which may hold different clusters",
		cloudprovider.ErrInvalid, v.req.ClusterName, slices.Sorted(maps.Keys(networks)))
}

func (v resourceView) owns(r *resource) bool {
	switch {
	case r == nil || r.Shared:
		return false
	case r.Cluster == "":
		return slices.Contains(v.req.Claimed, r.Ref())
	default:
		return r.Cluster == v.req.ClusterName
	}
}

func (v resourceView) describe(r *resource) cloudprovider.Resource {
	d := cloudprovider.Resource{ResourceRef: r.Ref(), Name: r.Name, HoldsData: r.HoldsData, RunsCode: r.RunsCode, Group: r.Group}
	switch {
	case v.owns(r) && r.Cluster == "":
		d.Ownership, d.Evidence = cloudprovider.OwnershipOwned, "claimed"
	case v.owns(r):
		d.Ownership, d.Evidence = cloudprovider.OwnershipOwned, "marked as owned by "+r.Cluster
	case r.Shared && r.Cluster == v.req.ClusterName:
		d.Ownership, d.Evidence = cloudprovider.OwnershipShared, "marked as shared"
	case r.Cluster != "":
		d.Evidence = "marked for " + r.Cluster
	case !r.Shared && v.owns(v.find(r.Network, v.at)):
		d.Ownership, d.Evidence = cloudprovider.OwnershipLeftover, "unmarked, in "+r.Network
	default:
		d.Evidence = "not marked for any cluster"
	}
	for _, id := range r.blocked() {
		if blocked := v.find(id, v.at); blocked != nil {
			d.Blocks = append(d.Blocks, blocked.Ref())
		}
	}
	for _, id := range r.Needs {
		if needed := v.find(id, v.at); needed != nil {
			d.Needs = append(d.Needs, needed.Ref())
		}
	}
	if r.Protected {
		d.Protection = "it is protected against deletion"
	}
	return d
}

// DeleteResources deletes whatever it is asked to, as a cloud does: marks are
// the caller's concern.
func (c resourceAPI) DeleteResources(
	ctx context.Context, req cloudprovider.DeleteResourcesRequest,
) ([]cloudprovider.DeleteResult, error) {
	resources := slices.Clone(req.Resources) // The call may go on after it has returned.
	results := make([]cloudprovider.DeleteResult, len(resources))
	err := c.call(ctx, DeleteResources, resourceIDs(resources), func(e effects) error {
		for i, r := range resources {
			if i > 0 && (r.Group == "" || r.Group != resources[0].Group) {
				return fmt.Errorf("%w: %v and %v are not of one group",
					cloudprovider.ErrInvalid, resources[0].ResourceRef, r.ResourceRef)
			}
		}
		for i, r := range resources {
			results[i].Err = c.resources.delete(r.ResourceRef, e)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

func (s *resourceStore) delete(ref cloudprovider.ResourceRef, e effects) error {
	beforeEffect := slices.DeleteFunc(slices.Clone(e), func(f *injected[Fault]) bool { return f.fault.AfterEffect })
	if err := beforeEffect.errFor(ref.ID); err != nil {
		return err
	}
	now := time.Now()
	r := s.find(ref.ID, now)
	if r == nil || r.Type != ref.Type || e.hides(ref.ID) {
		return fmt.Errorf("%v: %w", ref, cloudprovider.ErrNotFound)
	}
	if r.Protected {
		return fmt.Errorf("%w: %v is protected against deletion", cloudprovider.ErrDenied, ref)
	}
	for _, blocker := range s.blockers[r.ID] {
		if blocker != r && blocker.existsAt(now) && r.ends.IsZero() {
			return fmt.Errorf("%v is %w by %v", ref, cloudprovider.ErrInUse, blocker.Ref())
		}
	}
	s.end(r, now.Add(r.DeleteTakes))
	return e.errFor(ref.ID)
}

func (c resourceAPI) LookupResources(
	ctx context.Context, req cloudprovider.LookupResourcesRequest,
) ([]cloudprovider.ResourceStatus, error) {
	resources := slices.Clone(req.Resources)
	statuses := make([]cloudprovider.ResourceStatus, len(resources))
	err := c.call(ctx, LookupResources, resourceIDs(resources), func(e effects) error {
		for i, r := range resources {
			if r.Type != resources[0].Type {
				return fmt.Errorf("%w: %v and %v are not of one type",
					cloudprovider.ErrInvalid, resources[0].ResourceRef, r.ResourceRef)
			}
			if statuses[i].Err = e.errFor(r.ID); statuses[i].Err == nil {
				found := c.resources.find(r.ID, time.Now().Add(-e.lagFor(r.ID)))
				statuses[i].Gone = found == nil || found.Type != r.Type || e.hides(r.ID)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return statuses, nil
}

func resourceIDs(resources []cloudprovider.Resource) []string {
	ids := make([]string, len(resources))
	for i, r := range resources {
		ids[i] = r.ID
	}
	return ids
}
