package gce

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// members returns the instances that a managed group has now. An instance that was
// abandoned goes on naming the group in its metadata.
func (p resourceAPI) members(ctx context.Context, group ref) (map[ref]bool, error) {
	members := map[ref]bool{}
	add := func(page []*compute.ManagedInstance) {
		for _, member := range page {
			members[linkTo(member.Instance)] = true
		}
	}
	var err error
	if group.scope == zonal {
		err = p.api.InstanceGroupManagers.ListManagedInstances(group.project, group.location, group.name).Pages(ctx,
			func(page *compute.InstanceGroupManagersListManagedInstancesResponse) error {
				add(page.ManagedInstances)
				return nil
			})
	} else {
		err = p.api.RegionInstanceGroupManagers.ListManagedInstances(group.project, group.location, group.name).Pages(ctx,
			func(page *compute.RegionInstanceGroupManagersListInstancesResponse) error {
				add(page.ManagedInstances)
				return nil
			})
	}
	if err != nil {
		return nil, fmt.Errorf("list the instances of %s: %w", group.name, classify(err, "compute.instanceGroupManagers.get"))
	}
	return members, nil
}

// findAbandoned asks about the groups whose fate differs from that of an instance
// which they created. With no answer, the instance counts as a member.
func (p resourceAPI) findAbandoned(ctx context.Context, s *survey) error {
	doubts := map[*entry][]*entry{}
	for _, e := range s.sorted {
		if group := s.managerOf(e); group != nil && group.owned() != e.owned() {
			doubts[group] = append(doubts[group], e)
		}
	}
	for group, instances := range doubts {
		members, err := p.members(ctx, group.ref)
		for _, instance := range instances {
			switch {
			case err == nil:
				instance.abandoned = !members[instance.ref]
			case errors.Is(err, cloudprovider.ErrDenied):
				instance.evidence += "; it may have been abandoned, but asking failed: " + err.Error()
			case !errors.Is(err, cloudprovider.ErrNotFound):
				return err
			}
		}
	}
	return nil
}
