package awsserver

import "cmp"

// VPCRange is the range of every VPC.
const VPCRange = "10.0.0.0/16"

// VPC is a network. Its default group and main table come with it, and have
// DefaultTags.
type VPC struct {
	ID, DHCPOptionsID string
	Tags, DefaultTags Tags
	// DefaultGroupID and MainTableID are filled in.
	DefaultGroupID, MainTableID string
}

// Subnet is a part of a VPC. Zone defaults to us-east-1a.
type Subnet struct {
	ID, VPCID, Zone string
	Tags            Tags
}

// AddVPC adds a VPC.
func (s *Server) AddVPC(vpc VPC) VPC {
	defer s.lock()()
	vpc.ID = s.newID("vpc")
	s.world.VPCs[vpc.ID] = &vpc
	vpc.DefaultGroupID = s.addSecurityGroup(SecurityGroup{VPCID: vpc.ID, Name: "default", Tags: vpc.DefaultTags})
	vpc.MainTableID = s.addRouteTable(RouteTable{VPCID: vpc.ID, Main: true, Tags: vpc.DefaultTags})
	return *clone(&vpc)
}

// AddSubnet returns a new subnet's ID.
func (s *Server) AddSubnet(subnet Subnet) string {
	defer s.lock()()
	must(s.world.VPCs, subnet.VPCID)
	subnet.ID, subnet.Zone = s.newID("subnet"), cmp.Or(subnet.Zone, Region+"a")
	s.world.Subnets[subnet.ID] = &subnet
	return subnet.ID
}

// AddDHCPOptions returns the ID of a new set of options.
func (s *Server) AddDHCPOptions(tags Tags) string {
	defer s.lock()()
	id := s.newID("dopt")
	s.world.DHCPOptions[id] = &plain{id, tags}
	return id
}

func describeSubnets(r *request) ([]node, *refusal) {
	return listing[Subnet]{set: "subnetSet", idFilter: "subnet-id", fields: func(s *Subnet) []node {
		return []node{text("subnetId", s.ID), text("vpcId", s.VPCID), text("availabilityZone", s.Zone), s.Tags.set()}
	}}.serve(r, r.world.Subnets)
}

func deleteSubnet(r *request) ([]node, *refusal) {
	subnet, err := find(r, r.world.Subnets, "SubnetId", "InvalidSubnetID.NotFound")
	if err != nil {
		return nil, err
	}
	if anyOf(r.world.Interfaces, func(i *Interface) bool { return i.SubnetID == subnet.ID }) {
		return nil, dependencyViolation(subnet.ID)
	}
	delete(r.world.Subnets, subnet.ID)
	return done()
}

func describeVPCs(r *request) ([]node, *refusal) {
	return listing[VPC]{set: "vpcSet", idFilter: "vpc-id", fields: func(v *VPC) []node {
		return []node{
			text("vpcId", v.ID),
			text("cidrBlock", VPCRange),
			text("dhcpOptionsId", cmp.Or(v.DHCPOptionsID, "default")),
			v.Tags.set(),
		}
	}}.serve(r, r.world.VPCs)
}

func deleteVPC(r *request) ([]node, *refusal) {
	w := r.world
	vpc, err := find(r, w.VPCs, "VpcId", "InvalidVpcID.NotFound")
	if err != nil {
		return nil, err
	}
	if w.linked(vpc.ID) || anyOf(w.Subnets, func(s *Subnet) bool { return s.VPCID == vpc.ID }) ||
		anyOf(w.Gateways, func(g *gateway) bool { return g.VPCID == vpc.ID }) ||
		anyOf(w.Tables, func(t *RouteTable) bool { return t.VPCID == vpc.ID && !t.Main }) ||
		anyOf(w.SecurityGroups, func(g *SecurityGroup) bool { return g.VPCID == vpc.ID && g.ID != vpc.DefaultGroupID }) {
		return nil, dependencyViolation(vpc.ID)
	}
	w.removeVPC(vpc.ID)
	return done()
}

func (w *world) removeVPC(id string) {
	delete(w.SecurityGroups, w.VPCs[id].DefaultGroupID)
	delete(w.Tables, w.VPCs[id].MainTableID)
	delete(w.VPCs, id)
}

func describeDHCPOptions(r *request) ([]node, *refusal) {
	return listing[plain]{set: "dhcpOptionsSet", idFilter: "dhcp-options-id", fields: func(o *plain) []node {
		return []node{text("dhcpOptionsId", o.ID), o.Tags.set()}
	}}.serve(r, r.world.DHCPOptions)
}

func deleteDHCPOptions(r *request) ([]node, *refusal) {
	options, err := find(r, r.world.DHCPOptions, "DhcpOptionsId", "InvalidDhcpOptionID.NotFound")
	if err != nil {
		return nil, err
	}
	if anyOf(r.world.VPCs, func(v *VPC) bool { return v.DHCPOptionsID == options.ID }) {
		return nil, dependencyViolation(options.ID)
	}
	delete(r.world.DHCPOptions, options.ID)
	return done()
}
