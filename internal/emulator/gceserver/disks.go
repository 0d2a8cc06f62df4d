package gceserver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// onInstance makes a write of a change to an instance, which may go meanwhile.
func (s *Server) onInstance(req *request, change func(*Resource) *Error) (Link, effect, *Error) {
	if s.resources[req.target] == nil {
		return "", nil, notFound(req.target)
	}
	return req.target, func() *Error {
		if instance := s.resources[req.target]; instance != nil {
			return change(instance)
		}
		return notFound(req.target)
	}, nil
}

func (s *Server) attachDisk(req *request) (Link, effect, *Error) {
	want := AttachedDisk{Mode: "READ_WRITE"}
	if err := json.Unmarshal(req.body, &want); err != nil || req.URL.Query().Has("forceAttach") {
		return "", nil, invalid("The server cannot read this attachment, or will not force it: %v", err)
	}
	want.Source = want.Source.in(req.project)
	if s.resources[want.Source] == nil {
		return "", nil, notFound(want.Source)
	}
	if scope := want.Source.scope(); scope != req.target.scope() && !strings.HasPrefix("regions/"+req.target.zone(), scope+"-") {
		return "", nil, invalid("Disk '%s' must be in the zone of the instance", want.Source)
	}
	return s.onInstance(req, func(instance *Resource) *Error {
		want.DeviceName = cmp.Or(want.DeviceName, fmt.Sprintf("persistent-disk-%d", len(instance.Disks)))
		if failure := s.checkFree(instance, want); failure != nil {
			return failure
		}
		if device(instance, want.DeviceName) >= 0 {
			return &Error{
				Status:  409,
				Code:    "RESOURCE_ALREADY_EXISTS",
				Message: fmt.Sprintf("Device name '%s' is taken", want.DeviceName),
			}
		}
		if limit := s.behavior.DisksPerInstance; limit > 0 && len(instance.Disks) >= limit {
			return &Error{
				Status:  400,
				Code:    "LIMIT_EXCEEDED",
				Message: fmt.Sprintf("Exceeded limit 'maximum_persistent_disks'. Limit: %d.0", limit),
			}
		}
		instance.Disks = append(instance.Disks, want)
		return nil
	})
}

// checkFree lets a disk have several holders if it is made for that, or if all of
// them only read.
func (s *Server) checkFree(instance *Resource, want AttachedDisk) *Error {
	disk := s.resources[want.Source]
	if disk == nil {
		return notFound(want.Source)
	}
	for _, user := range s.users(disk) {
		writes := slices.ContainsFunc(s.resources[user].Disks, func(d AttachedDisk) bool {
			return d.Source == want.Source && d.Mode != "READ_ONLY"
		})
		shared := disk.MultiWriter || strings.HasSuffix(disk.AccessMode, "_MANY")
		if user == instance.SelfLink || !shared && (writes || want.Mode != "READ_ONLY") {
			return inUse(want.Source, user)
		}
	}
	return nil
}

func (s *Server) detachDisk(req *request) (Link, effect, *Error) {
	return s.onDevice(req, func(instance *Resource, i int) { instance.Disks = slices.Delete(instance.Disks, i, i+1) })
}

func (s *Server) setDiskAutoDelete(req *request) (Link, effect, *Error) {
	return s.onDevice(req, func(instance *Resource, i int) {
		instance.Disks[i].AutoDelete = req.URL.Query().Get("autoDelete") == "true"
	})
}

func (s *Server) onDevice(req *request, change func(instance *Resource, i int)) (Link, effect, *Error) {
	name := req.URL.Query().Get("deviceName")
	return s.onInstance(req, func(instance *Resource) *Error {
		i := device(instance, name)
		if i < 0 {
			return invalid("No attached disk found with device name '%s'", name)
		}
		change(instance, i)
		return nil
	})
}

func device(instance *Resource, name string) int {
	return slices.IndexFunc(instance.Disks, func(d AttachedDisk) bool { return d.DeviceName == name })
}
