package awsserver

import (
	"cmp"
	"fmt"
)

// NAT is a NAT gateway. [Server.AddNAT] needs SubnetID and AddressID.
type NAT struct {
	ID, SubnetID, AddressID string
	Tags                    Tags
	// VPCID, InterfaceID and State are filled in.
	VPCID, InterfaceID, State string
}

type gateway struct {
	ID, VPCID string
	Tags      Tags
}

// address is associated for as long as its interface exists.
type address struct {
	ID, IP, InterfaceID, BorderGroup string
	Tags                             Tags
}

// AddInternetGateway returns the ID of a new gateway that is attached to a VPC.
func (s *Server) AddInternetGateway(vpcID string, tags Tags) string {
	defer s.lock()()
	id := s.newID("igw")
	s.world.Gateways[id] = &gateway{id, must(s.world.VPCs, vpcID).ID, tags}
	return id
}

// AddAddress returns a new Elastic IP's allocation ID. The interface may be empty.
func (s *Server) AddAddress(interfaceID string, tags Tags) string {
	defer s.lock()()
	id := s.newID("eipalloc")
	s.world.Addresses[id] = &address{id, fmt.Sprint("198.51.100.", s.serial%256), interfaceID, Region, tags}
	return id
}

// MoveAddress puts an Elastic IP into the border group of a Local Zone.
func (s *Server) MoveAddress(id, borderGroup string) {
	defer s.lock()()
	must(s.world.Addresses, id).BorderGroup = borderGroup
}

// AddNAT returns a new NAT gateway's ID.
func (s *Server) AddNAT(nat NAT) string {
	defer s.lock()()
	nat.ID, nat.State = s.newID("nat"), "available"
	eni := s.addInterface(Interface{SubnetID: nat.SubnetID, Owner: nat.ID, Description: "Interface for NAT Gateway " + nat.ID})
	nat.VPCID, nat.InterfaceID, must(s.world.Addresses, nat.AddressID).InterfaceID = eni.VPCID, eni.ID, eni.ID
	s.world.NATs[nat.ID] = &nat
	return nat.ID
}

func describeNATs(r *request) ([]node, *refusal) {
	return listing[NAT]{set: "natGatewaySet", idFilter: "nat-gateway-id", fields: func(n *NAT) []node {
		return []node{text("natGatewayId", n.ID), text("subnetId", n.SubnetID), text("vpcId", n.VPCID),
			text("state", n.State), text("connectivityType", "public"),
			n.Tags.set(), element("natGatewayAddressSet", element("item", text("allocationId", n.AddressID),
				text("networkInterfaceId", n.InterfaceID)))}
	}}.serve(r, r.world.NATs)
}

func deleteNAT(r *request) ([]node, *refusal) {
	nat, err := find(r, r.world.NATs, "NatGatewayId", "NatGatewayNotFound")
	if err != nil {
		return nil, err
	}
	if nat.State == "available" {
		nat.State = "deleting"
		r.later(func() {
			nat.State = "deleted"
			delete(r.world.Interfaces, nat.InterfaceID)
		})
	}
	return []node{text("natGatewayId", nat.ID)}, nil
}

func describeAddresses(r *request) ([]node, *refusal) {
	return listing[address]{set: "addressesSet", idFilter: "allocation-id", fields: func(a *address) []node {
		fields := []node{
			text("allocationId", a.ID),
			text("publicIp", a.IP),
			text("networkBorderGroup", a.BorderGroup),
			a.Tags.set(),
		}
		if eni := r.world.Interfaces[a.InterfaceID]; eni != nil {
			fields = append(fields, text("networkInterfaceId", eni.ID), text("instanceId", eni.InstanceID))
		}
		return fields
	}}.serve(r, r.world.Addresses)
}

func releaseAddress(r *request) ([]node, *refusal) {
	a, err := find(r, r.world.Addresses, "AllocationId", "InvalidAllocationID.NotFound")
	if err != nil {
		return nil, err
	}
	if cmp.Or(r.form.Get("NetworkBorderGroup"), Region) != a.BorderGroup {
		return nil, refuse("InvalidAddress.NotFound", "Address '%s' not found.", a.ID)
	}
	if eni := r.world.Interfaces[a.InterfaceID]; eni != nil && eni.Owner != "" {
		return nil, refuse("AuthFailure", "You do not have permission to access the specified resource.")
	} else if eni != nil {
		return nil, refuse("InvalidIPAddress.InUse", "Address %s is in use.", a.IP)
	}
	delete(r.world.Addresses, a.ID)
	return done()
}

func describeGateways(r *request) ([]node, *refusal) {
	return listing[gateway]{set: "internetGatewaySet", idFilter: "internet-gateway-id", fields: func(g *gateway) []node {
		return []node{text("internetGatewayId", g.ID), g.Tags.set(),
			element("attachmentSet", when(g.VPCID != "", element("item", text("vpcId", g.VPCID), text("state", "available"))))}
	}}.serve(r, r.world.Gateways)
}

func (r *request) namedGateway() (*gateway, *refusal) {
	return find(r, r.world.Gateways, "InternetGatewayId", "InvalidInternetGatewayID.NotFound")
}

func detachGateway(r *request) ([]node, *refusal) {
	g, err := r.namedGateway()
	switch {
	case err != nil:
		return nil, err
	case g.VPCID != r.form.Get("VpcId"):
		return nil, refuse("Gateway.NotAttached", "resource %s is not attached to network %s", g.ID, r.form.Get("VpcId"))
	case anyOf(r.world.Interfaces, func(i *Interface) bool { return i.VPCID == g.VPCID && r.world.publicIP(i) != "" }):
		return nil, refuse("DependencyViolation",
			"Network %s has some mapped public address(es). "+
				"Please unmap those public address(es) before detaching the gateway.",
			g.VPCID)
	}
	g.VPCID = ""
	return done()
}

func deleteGateway(r *request) ([]node, *refusal) {
	g, err := r.namedGateway()
	if err != nil {
		return nil, err
	}
	if g.VPCID != "" {
		return nil, dependencyViolation(g.ID)
	}
	delete(r.world.Gateways, g.ID)
	return done()
}
