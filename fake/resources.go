package fake

import (
	"fmt"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Resource is something that a cluster may own, such as a network. Resources are
// apart from the cloud's instances, routes and disks.
type Resource struct {
	// Type is any word, such as "subnet".
	Type cloudprovider.ResourceType
	// ID is unique in the whole cloud, whatever the type.
	ID string
	// Name is for people.
	Name string

	// Cluster is the cluster that the resource is marked for, or empty.
	Cluster string
	// Shared makes that mark say shared, and not owned.
	Shared bool
	// HoldsData marks a data disk.
	HoldsData bool
	// RunsCode marks an instance or a group of them.
	RunsCode bool
	// Protected makes the cloud refuse to delete the resource.
	Protected bool
	// Group lets resources that share it be deleted in one call.
	Group string

	// Network is the ID of the network that the resource is in, and so blocks.
	Network string
	// Blocks holds the IDs of other resources that are in use while this one exists.
	Blocks []string
	// Needs holds the IDs of resources that this one stops working without. The
	// cloud deletes them all the same.
	Needs []string
	// GoesWith is the ID of a resource whose end begins this one's deletion, as
	// an instance's does its interface's.
	GoesWith string
	// DeleteTakes is how long the resource still exists once its deletion has begun.
	DeleteTakes time.Duration
	// Unlisted hides the resource from listings, like a type that a provider does
	// not know. It still blocks.
	Unlisted bool
}

// Ref returns how the Resources capability refers to the resource.
func (r Resource) Ref() cloudprovider.ResourceRef {
	return cloudprovider.ResourceRef{Type: r.Type, ID: r.ID}
}

// blocked returns the IDs of everything that the resource blocks.
func (r Resource) blocked() []string {
	if r.Network == "" {
		return r.Blocks
	}
	return append(slices.Clip(r.Blocks), r.Network)
}

// resource is a Resource through time.
type resource struct {
	Resource
	// ends is zero until its deletion has begun.
	added, ends time.Time
}

func (r *resource) existsAt(t time.Time) bool {
	return !t.Before(r.added) && (r.ends.IsZero() || t.Before(r.ends))
}

// resourceStore holds a Cloud's resources. Cloud.mu guards it.
type resourceStore struct {
	all []*resource
	// These are keyed by ID. An ID may be used again once its resource is gone.
	byID, blockers, needers, followers map[string][]*resource
}

func (s *resourceStore) add(r *resource) {
	if s.byID == nil {
		s.byID, s.blockers = map[string][]*resource{}, map[string][]*resource{}
		s.needers, s.followers = map[string][]*resource{}, map[string][]*resource{}
	}
	s.all = append(s.all, r)
	s.byID[r.ID] = append(s.byID[r.ID], r)
	for _, id := range r.blocked() {
		s.blockers[id] = append(s.blockers[id], r)
	}
	for _, id := range r.Needs {
		s.needers[id] = append(s.needers[id], r)
	}
	if r.GoesWith != "" {
		s.followers[r.GoesWith] = append(s.followers[r.GoesWith], r)
	}
}

// find returns the resource that had the ID at the given time, or nil.
func (s *resourceStore) find(id string, at time.Time) *resource {
	for _, r := range s.byID[id] {
		if r.existsAt(at) {
			return r
		}
	}
	return nil
}

// end makes a resource go at the given time, unless it goes sooner anyway.
func (s *resourceStore) end(r *resource, at time.Time) {
	if !r.ends.IsZero() && !r.ends.After(at) {
		return
	}
	r.ends = at
	for _, follower := range s.followers[r.ID] {
		s.end(follower, at.Add(follower.DeleteTakes))
	}
}

// AddResources puts resources into the cloud, in any order. It panics if one has
// no type or no ID, or an ID that is taken.
func (c *Cloud) AddResources(resources ...Resource) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for _, r := range resources {
		if r.Type == "" || r.ID == "" || c.resources.find(r.ID, now) != nil {
			panic(fmt.Sprintf("fake: resource %q needs a type, and an ID that no other resource has", r.Ref()))
		}
		r.Blocks, r.Needs = slices.Clone(r.Blocks), slices.Clone(r.Needs)
		c.resources.add(&resource{Resource: r, added: now})
	}
}

// RemoveResource removes a resource at once, whatever blocks it. It reports
// whether there was one.
func (c *Cloud) RemoveResource(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	r := c.resources.find(id, now)
	if r != nil {
		c.resources.end(r, now)
	}
	return r != nil
}

// Resources returns the resources that exist, in the order in which they were
// added. That includes those whose deletion has only begun.
func (c *Cloud) Resources() []Resource {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	var existing []Resource
	for _, r := range c.resources.all {
		if copied := r.Resource; r.existsAt(now) {
			copied.Blocks, copied.Needs = slices.Clone(copied.Blocks), slices.Clone(copied.Needs)
			existing = append(existing, copied)
		}
	}
	return existing
}
