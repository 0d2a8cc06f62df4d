package gce

import (
	"encoding/json"
	"slices"
	"strings"
)

// object is what teardown needs to know of a resource of any type.
type object struct {
	Description string
	Labels      map[string]string
	Network     string
	// Users is set for disks and addresses.
	Users []string

	// Instances.
	DeletionProtection bool
	Disks              []attachedDisk
	Metadata           struct{ Items []struct{ Key, Value string } }

	// InstanceGroup is the plain group that belongs to a managed one.
	InstanceGroup string
	// Status is an object for a managed group, and a word for most other types.
	Status json.RawMessage

	// Networks and routes.
	AutoCreateSubnetworks                                      bool
	DestRange, RouteType, NextHopInstance                      string
	NextHopGateway, NextHopNetwork, NextHopPeering, NextHopHub string

	// uses is what cannot be deleted while the resource exists.
	uses []ref
}

type attachedDisk struct {
	Source, DeviceName string
	Boot, AutoDelete   bool
}

// holdingKeys are the fields, at any depth, whose links hold on to their targets.
// Other links, such as a route's next hop or a pool's instances, may dangle.
var holdingKeys = []string{
	"network", "subnetwork", "source", "instance", "instanceTemplate", "targetPools", "target", "urlMap", "defaultService",
	"service", "backendService", "group", "healthCheck", "healthChecks", "natIps", "nextHopIlb",
	"name", // A NAT's subnetworks are named by their links.
}

// UnmarshalJSON also finds the links in fields that object does not have.
func (o *object) UnmarshalJSON(raw []byte) error {
	type fields object
	var tree any
	if err := json.Unmarshal(raw, &tree); err != nil {
		return err
	}
	o.findUses("", tree)
	return json.Unmarshal(raw, (*fields)(o))
}

func (o *object) findUses(key string, tree any) {
	switch node := tree.(type) {
	case map[string]any:
		for key, value := range node {
			o.findUses(key, value)
		}
	case []any:
		for _, value := range node {
			o.findUses(key, value)
		}
	case string:
		if !slices.Contains(holdingKeys, key) {
			return
		}
		if r, ok := parseLink(node); ok && !slices.Contains(o.uses, r) {
			o.uses = append(o.uses, r)
		}
	}
}

// manager returns the managed group that created an instance of the project, or
// the zero ref.
func (o *object) manager(project string) ref {
	for _, item := range o.Metadata.Items {
		if item.Key != "created-by" {
			continue
		}
		if r, ok := parseLink(item.Value); ok && r.collection == collectionManagedGroups {
			r.project = project // The link has the project's number.
			return r
		}
	}
	return ref{}
}

// isStateful reports whether a managed group has a stateful policy or per-instance
// configurations. Either can have it delete disks whose auto-delete is off.
func (o *object) isStateful() bool {
	var status struct {
		Stateful struct{ HasStatefulConfig bool }
	}
	return json.Unmarshal(o.Status, &status) == nil && status.Stateful.HasStatefulConfig
}

// isSystemRoute reports whether a route comes and goes with its network, or with a
// subnetwork or peering of it.
func (o *object) isSystemRoute(name string) bool {
	return o.NextHopNetwork+o.NextHopPeering+o.NextHopHub != "" || o.RouteType != "" && o.RouteType != "STATIC" ||
		o.NextHopGateway != "" && strings.HasPrefix(name, "default-route-")
}
