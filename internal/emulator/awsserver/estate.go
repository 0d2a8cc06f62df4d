package awsserver

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// The cluster that an [Estate] is there to tear down.
const (
	EstateCluster = "prod"
	EstateCIDR    = "10.244.0.0/16"
)

// Estate is an account in which the cluster "prod" owns a VPC with one of
// everything, and has a security group and a Pod route in a shared VPC. Beside it are the
// cluster "prod-eu", and things with no tag whose names start with "prod".
type Estate struct {
	// VPC, Subnet and NodeGroup, a security group, are prod's own.
	VPC               VPC
	Subnet, NodeGroup string
	// DataVolume is prod's one data disk.
	DataVolume string
	// SharedTable holds prod's Pod route, beside prod-eu's.
	SharedTable string

	server *Server
	// bystanders is the state of everything that must stay as it is.
	bystanders map[string]string
}

// SeedEstate fills a server. What it held before counts as a bystander.
func (s *Server) SeedEstate() *Estate {
	s.seedCluster("prod-eu")
	shared := Shared(EstateCluster).With(Shared("prod-eu"))
	vpc := s.AddVPC(VPC{Tags: shared}).ID
	subnet := s.AddSubnet(Subnet{VPCID: vpc, Tags: shared})
	gateway := s.AddInternetGateway(vpc, nil)
	s.AddNAT(NAT{SubnetID: subnet, AddressID: s.AddAddress("", nil), Tags: Tags{"Name": "prod-nat"}})
	s.AddSecurityGroup(SecurityGroup{VPCID: vpc, Name: "prod-bastion"})
	bastion := s.AddInstance(Instance{SubnetID: subnet, Tags: Tags{"Name": "prod-bastion"}})
	neighbour := s.AddInstance(Instance{SubnetID: subnet, Tags: Owned("prod-eu")})
	s.AddVolume(Volume{Tags: Shared(EstateCluster)})
	table := s.AddRouteTable(RouteTable{VPCID: vpc, Tags: shared, Subnets: []string{subnet}, Routes: []Route{
		{Destination: "0.0.0.0/0", GatewayID: gateway},
		{Destination: "172.20.0.0/16", InstanceID: bastion.ID},
		{Destination: "10.245.0.0/24", InstanceID: neighbour.ID},
	}})
	bystanders := s.State()

	e := s.seedCluster(EstateCluster)
	e.SharedTable, e.bystanders = table, bystanders
	s.AddSecurityGroup(SecurityGroup{VPCID: vpc, Tags: Owned(EstateCluster)})
	guest := s.AddInstance(Instance{SubnetID: subnet, Tags: Owned(EstateCluster)})
	s.SetRoute(table, Route{Destination: "10.244.9.0/24", InstanceID: guest.ID})
	s.SetState(guest.ID, Terminated)
	return e
}

func (s *Server) seedCluster(name string) *Estate {
	owned := Owned(name)
	vpc := s.AddVPC(VPC{Tags: owned, DHCPOptionsID: s.AddDHCPOptions(owned)})
	public := s.AddSubnet(Subnet{VPCID: vpc.ID, Tags: owned})
	private := s.AddSubnet(Subnet{VPCID: vpc.ID, Zone: Region + "b", Tags: owned})
	gateway := s.AddInternetGateway(vpc.ID, owned)
	s.AddNAT(NAT{SubnetID: public, AddressID: s.AddAddress("", owned), Tags: owned})

	s.AddEndpoint(Endpoint{VPCID: vpc.ID, SubnetID: private, Tags: owned})
	s.AddEgressGateway(vpc.ID, owned)
	s.AddACL(ACL{VPCID: vpc.ID, Subnets: []string{private}, Tags: owned})
	s.AddPeering(Peering{Requester: vpc.ID, Accepter: "vpc-of-another-account", Tags: owned})

	control := s.AddSecurityGroup(SecurityGroup{VPCID: vpc.ID, Name: name + "-control-plane", Tags: owned})
	nodes := s.AddSecurityGroup(SecurityGroup{
		VPCID: vpc.ID,
		Name:  name + "-nodes",
		Tags:  owned,
		Rules: []Rule{{Port: 10250, GroupID: control}},
	})
	s.AddRule(nodes, Rule{Port: 10250, GroupID: nodes})
	s.AddRule(control, Rule{Port: 443, GroupID: nodes})
	s.AddRule(control, Rule{Port: 10250, GroupID: nodes, Egress: true})
	s.AddRule(vpc.DefaultGroupID, Rule{Port: 22, GroupID: control})

	targets := s.AddTargetGroup(TargetGroup{Name: name + "-api", VPCID: vpc.ID, Tags: owned})
	s.AddBalancer(Balancer{Name: name + "-api", SubnetID: public, Tags: owned, TargetGroups: []string{targets}})
	s.AddBalancer(Balancer{Name: name + "-web", Classic: true, SubnetID: public, Tags: owned, SecurityGroups: []string{control}})

	master := s.AddInstance(Instance{SubnetID: public, Tags: owned, SecurityGroups: []string{control}})
	s.AddAddress(master.InterfaceID, owned)
	s.AddInstance(Instance{
		SubnetID:       private,
		Tags:           Tags{"KubernetesCluster": name},
		State:          Stopped,
		SecurityGroups: []string{nodes},
	})
	workers := s.AddGroup(Group{Name: name + "-nodes", TemplateID: s.AddLaunchTemplate(owned), SubnetID: private,
		Tags: owned, InstanceTags: owned, SecurityGroups: []string{nodes}, TargetGroups: []string{targets}}, 2)
	s.AddInterface(Interface{SubnetID: private, Tags: owned, SecurityGroups: []string{nodes}})
	data := s.AddVolume(Volume{
		Zone:        Region + "b",
		Tags:        owned,
		Attachments: []Attachment{{InstanceID: workers[0].ID, Device: "/dev/xvdaa"}},
	})

	s.AddRouteTable(RouteTable{VPCID: vpc.ID, Tags: owned, Subnets: []string{public, private}, Routes: []Route{
		{Destination: "0.0.0.0/0", GatewayID: gateway},
		{Destination: "10.244.0.0/24", InstanceID: workers[0].ID},
	}})
	return &Estate{VPC: vpc, Subnet: private, NodeGroup: nodes, DataVolume: data, server: s}
}

// AddLeftovers puts unmarked things into prod's VPC, and returns their IDs: a
// leaked interface, and a load balancer's security group, which prod's Nodes admit.
func (e *Estate) AddLeftovers() []string {
	group := e.server.AddSecurityGroup(SecurityGroup{
		VPCID: e.VPC.ID,
		Name:  "k8s-elb-a1b2",
		Rules: []Rule{{Port: 30080, GroupID: e.NodeGroup, Egress: true}},
	})
	e.server.AddRule(e.NodeGroup, Rule{Port: 30080, GroupID: group})
	return []string{e.server.AddInterface(Interface{SubnetID: e.Subnet, Description: "aws-K8S-i-leaked"}), group}
}

// Check returns nil if the bystanders are exactly as they were, and nothing else
// exists but the resources in kept. The teardown must have been given EstateCIDR.
func (e *Estate) Check(kept ...string) error {
	var errs []error
	state := e.server.State()
	for _, id := range slices.Sorted(maps.Keys(e.bystanders)) {
		if state[id] != e.bystanders[id] {
			errs = append(errs, fmt.Errorf("%s was %s and is now %q", id, e.bystanders[id], state[id]))
		}
		delete(state, id)
	}
	for _, id := range kept {
		if state[id] == "" {
			errs = append(errs, fmt.Errorf("%s is gone and should have been kept", id))
		}
		delete(state, id)
	}
	for _, id := range slices.Sorted(maps.Keys(state)) {
		errs = append(errs, fmt.Errorf("%s is left: %s", id, state[id]))
	}
	return errors.Join(errs...)
}
