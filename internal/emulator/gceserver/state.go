package gceserver

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// maxUsers is how many of its users a resource shows.
const maxUsers = 50

// Put creates or replaces a resource, and returns its link.
func (s *Server) Put(l Link, r Resource) Link {
	defer s.lock()()
	s.put(l, &r)
	return l
}

// Get returns a copy of a resource as the API would show it, or nil.
func (s *Server) Get(l Link) *Resource {
	defer s.lock()()
	if r := s.resources[l]; r != nil {
		return s.view(r)
	}
	return nil
}

// Update changes a resource that exists.
func (s *Server) Update(l Link, change func(*Resource)) {
	defer s.lock()()
	change(s.resources[l])
}

// Remove deletes a resource as its owner would, whatever depends on it. It leaves
// the record of a delete operation.
func (s *Server) Remove(l Link) {
	defer s.lock()()
	s.record("delete", l, "").finish(nil)
	s.remove(l)
}

// Vanish deletes a resource, and leaves no record of that.
func (s *Server) Vanish(l Link) {
	defer s.lock()()
	s.remove(l)
}

// Expire deletes an instance as Compute Engine does at its time limit.
func (s *Server) Expire(instance Link) {
	defer s.lock()()
	s.record("compute.instances.deferredDelete", instance, "").finish(nil)
	s.remove(instance)
}

// Links returns, sorted, the resources of a collection, or all if it is empty.
func (s *Server) Links(collection string) []Link {
	defer s.lock()()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.resources)), func(l Link) bool {
		return collection != "" && l.Collection() != collection
	})
}

// Routes returns the routes of all projects, sorted by link.
func (s *Server) Routes() []*Resource {
	defer s.lock()()
	var routes []*Resource
	for _, l := range slices.Sorted(maps.Keys(s.resources)) {
		if l.Collection() == "routes" {
			routes = append(routes, s.view(s.resources[l]))
		}
	}
	return routes
}

// AddInstance starts a dual-stack instance with a boot disk on DefaultNetwork.
// The changes are made before it appears.
func (s *Server) AddInstance(zone, name string, changes ...func(*Resource)) Link {
	defer s.lock()()
	self, boot := Zonal(zone, "instances", name), Zonal(zone, "disks", name)
	s.put(boot, &Resource{Status: "READY"})
	n := s.lastID
	instance := &Resource{
		Status: "RUNNING", CanIPForward: true, MachineType: Zonal(zone, "machineTypes", "e2-standard-4"),
		NetworkInterfaces: []Interface{{
			Network:       DefaultNetwork,
			NetworkIP:     fmt.Sprintf("10.%d.%d.%d", 128+n>>16, n>>8&255, n&255),
			AccessConfigs: []AccessConfig{{NatIP: fmt.Sprintf("198.%d.%d.%d", 18+n>>16, n>>8&255, n&255)}},
			IPv6Address:   fmt.Sprintf("fd20:%x:%x::", 1+n>>16, n&0xffff),
		}},
		Disks: []AttachedDisk{{Source: boot, DeviceName: "persistent-disk-0", Mode: "READ_WRITE", Boot: true, AutoDelete: true}},
	}
	for _, change := range changes {
		change(instance)
	}
	s.put(self, instance)
	return self
}

// SetStatus sets an instance's status. "TERMINATED" is a stopped instance.
func (s *Server) SetStatus(instance Link, status string) {
	s.Update(instance, func(r *Resource) { r.Status = Status(status) })
}

// AddDisk creates a zonal disk. Its link is also its CSI volume handle.
func (s *Server) AddDisk(zone, name string) Link {
	return s.Put(Zonal(zone, "disks", name), Resource{Status: "READY"})
}

// AddPodRoute creates a route as the vendor's controller manager does.
func (s *Server) AddPodRoute(cluster, nodeUID, destination string, instance Link) Link {
	return s.Put(Global("routes", fmt.Sprintf("%.26s-%s", cluster, nodeUID)), Resource{
		Description: "k8s-node-route", Priority: 1000, DestRange: destination,
		Network: s.Get(instance).NetworkInterfaces[0].Network, NextHopInstance: instance,
	})
}

func (s *Server) put(l Link, r *Resource) {
	s.lastID++
	r.SelfLink, r.Name, r.ID, r.createdAt = l, l.Name(), s.lastID, time.Now()
	s.resources[l] = r.clone()
}

// remove deletes a resource, its parts and the disks that are set to go with it.
func (s *Server) remove(l Link) {
	r := s.resources[l]
	if r == nil {
		return
	}
	if s.resources[r.RestoredBy] != nil {
		s.put(l, r)
		return
	}
	delete(s.resources, l)
	r.deletedAt = time.Now()
	s.deleted = append(s.deleted, r)
	for _, disk := range r.Disks {
		if disk.AutoDelete {
			s.remove(disk.Source)
		}
	}
	for part, p := range s.resources {
		if p.PartOf == l {
			s.remove(part)
		}
	}
}

// users returns, sorted, the resources that keep r from being deleted.
func (s *Server) users(r *Resource) []Link {
	var users []Link
	for l, other := range s.resources {
		if other.PartOf != r.SelfLink &&
			(slices.Contains(other.uses(), r.SelfLink) || r.Address != "" && other.IPAddress == r.Address) {
			users = append(users, l)
		}
	}
	slices.Sort(users)
	return users
}

// view adds the fields that follow from other resources.
func (s *Server) view(r *Resource) *Resource {
	v := r.clone()
	switch r.SelfLink.Collection() {
	case "disks", "addresses":
		v.Users = s.users(r)
		v.Users = v.Users[:min(len(v.Users), maxUsers)]
	case "routes":
		if code := s.nextHopFault(r); code != "" {
			v.Warnings = []Warning{{Code: code}}
		}
	}
	return v
}

func (s *Server) get(req *request) (any, *Error) {
	switch r := s.resources[req.target]; {
	case req.collection == "projects":
		return Resource{Name: req.project}, nil
	case req.collection == "operations":
		return s.getOperation(req)
	case r == nil:
		return nil, notFound(req.target)
	default:
		return s.view(r), nil
	}
}
