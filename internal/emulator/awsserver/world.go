package awsserver

import (
	"encoding/json"
	"maps"
)

// Tags are a resource's tags.
type Tags map[string]string

// Owned returns the tag by which a cluster owns a resource.
func Owned(cluster string) Tags { return Tags{"kubernetes.io/cluster/" + cluster: "owned"} }

// Shared returns the tag by which a cluster uses a resource that outlives it.
func Shared(cluster string) Tags { return Tags{"kubernetes.io/cluster/" + cluster: "shared"} }

// With returns the tags of both.
func (t Tags) With(more Tags) Tags {
	both := Tags{}
	maps.Copy(both, t)
	maps.Copy(both, more)
	return both
}

// world holds every resource by its ID.
type world struct {
	Instances      map[string]*Instance
	Groups         map[string]*Group
	Templates      map[string]*template
	Volumes        map[string]*Volume
	Interfaces     map[string]*Interface
	SecurityGroups map[string]*SecurityGroup
	NATs           map[string]*NAT
	Addresses      map[string]*address
	Gateways       map[string]*gateway
	Tables         map[string]*RouteTable
	Subnets        map[string]*Subnet
	VPCs           map[string]*VPC
	DHCPOptions    map[string]*plain
	Balancers      map[string]*Balancer
	TargetGroups   map[string]*TargetGroup
	Snapshots      map[string]*Snapshot
	Images         map[string]*Image
	Endpoints      map[string]*Endpoint
	EgressGateways map[string]*gateway
	ACLs           map[string]*ACL
	Peerings       map[string]*Peering
	Others         map[string]*plain
}

// plain is a resource of which only the tags matter.
type plain struct {
	ID   string
	Tags Tags
}

func newWorld() *world {
	return &world{
		Instances: map[string]*Instance{}, Groups: map[string]*Group{}, Templates: map[string]*template{},
		Volumes: map[string]*Volume{}, Interfaces: map[string]*Interface{}, SecurityGroups: map[string]*SecurityGroup{},
		NATs: map[string]*NAT{}, Addresses: map[string]*address{}, Gateways: map[string]*gateway{},
		Tables: map[string]*RouteTable{}, Subnets: map[string]*Subnet{}, VPCs: map[string]*VPC{},
		DHCPOptions: map[string]*plain{}, Balancers: map[string]*Balancer{}, TargetGroups: map[string]*TargetGroup{},
		Snapshots: map[string]*Snapshot{}, Images: map[string]*Image{}, Endpoints: map[string]*Endpoint{},
		EgressGateways: map[string]*gateway{}, ACLs: map[string]*ACL{},
		Peerings: map[string]*Peering{}, Others: map[string]*plain{},
	}
}

func clone[T any](value *T) *T { return recode[T](value) }

func recode[Out, In any](value In) *Out {
	encoded, err := json.Marshal(value)
	out := new(Out)
	if err == nil {
		err = json.Unmarshal(encoded, out)
	}
	if err != nil {
		panic(err)
	}
	return out
}

// State returns every resource as JSON, by its ID. It leaves out terminated
// instances and deleted NAT gateways and peerings, which AWS only goes on showing.
func (s *Server) State() map[string]string {
	defer s.lock()()
	live := *s.world
	live.Instances = where(live.Instances, func(i *Instance) bool { return i.State != Terminated })
	live.NATs = where(live.NATs, func(n *NAT) bool { return n.State != "deleted" })
	live.Peerings = where(live.Peerings, func(p *Peering) bool { return !p.Deleted })
	state := map[string]string{}
	for _, byID := range *recode[map[string]map[string]json.RawMessage](live) {
		for id, encoded := range byID {
			state[id] = string(encoded)
		}
	}
	return state
}

// Remove makes a resource vanish with its parts, whatever depends on it. An
// unknown ID is no fault.
func (s *Server) Remove(id string) {
	defer s.lock()()
	w := s.world
	if instance := w.Instances[id]; instance != nil {
		w.terminate(instance)
	}
	if w.VPCs[id] != nil {
		w.removeVPC(id)
	}
	maps.DeleteFunc(w.Interfaces, func(key string, i *Interface) bool { return key == id || i.Owner == id })
	delete(w.Instances, id)
	delete(w.Groups, id)
	delete(w.Templates, id)
	delete(w.Volumes, id)
	delete(w.SecurityGroups, id)
	delete(w.NATs, id)
	delete(w.Addresses, id)
	delete(w.Gateways, id)
	delete(w.Tables, id)
	delete(w.Subnets, id)
	delete(w.DHCPOptions, id)
	delete(w.Balancers, id)
	delete(w.TargetGroups, id)
	delete(w.Snapshots, id)
	delete(w.Images, id)
	delete(w.Endpoints, id)
	delete(w.EgressGateways, id)
	delete(w.ACLs, id)
	delete(w.Peerings, id)
	delete(w.Others, id)
}
