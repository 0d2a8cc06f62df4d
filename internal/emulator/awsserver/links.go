package awsserver

import (
	"slices"
	"strings"
)

// Endpoint is a VPC endpoint. With a SubnetID it has an interface there, and
// without one it is a gateway endpoint.
type Endpoint struct {
	ID, VPCID, SubnetID string
	Tags                Tags
	// InterfaceID and Deleting are filled in.
	InterfaceID string
	Deleting    bool
}

// ACL is a network ACL other than a VPC's default one.
type ACL struct {
	ID, VPCID string
	Tags      Tags
	// Subnets are associated with the ACL, for as long as they exist.
	Subnets []string
}

// Peering joins two VPCs.
type Peering struct {
	ID, Requester, Accepter string
	Tags                    Tags
	// Deleted is filled in. A deleted peering stays listed.
	Deleted bool
}

// AddEndpoint returns a new endpoint's ID.
func (s *Server) AddEndpoint(e Endpoint) string {
	defer s.lock()()
	if e.ID = s.newID("vpce"); e.SubnetID != "" {
		e.InterfaceID = s.addInterface(Interface{
			SubnetID:    e.SubnetID,
			Owner:       e.ID,
			Description: "VPC Endpoint Interface " + e.ID,
		}).ID
	}
	s.world.Endpoints[e.ID] = &e
	return e.ID
}

// AddEgressGateway returns the ID of a new egress-only gateway.
func (s *Server) AddEgressGateway(vpcID string, tags Tags) string {
	defer s.lock()()
	id := s.newID("eigw")
	s.world.EgressGateways[id] = &gateway{id, must(s.world.VPCs, vpcID).ID, tags}
	return id
}

// AddACL returns a new network ACL's ID.
func (s *Server) AddACL(acl ACL) string {
	defer s.lock()()
	acl.ID = s.newID("acl")
	s.world.ACLs[acl.ID] = &acl
	return acl.ID
}

// AddPeering returns a new peering's ID.
func (s *Server) AddPeering(p Peering) string {
	defer s.lock()()
	p.ID = s.newID("pcx")
	s.world.Peerings[p.ID] = &p
	return p.ID
}

// linked reports whether one of this file's types keeps a VPC from being deleted.
func (w *world) linked(vpcID string) bool {
	return anyOf(w.Endpoints, func(e *Endpoint) bool { return e.VPCID == vpcID }) ||
		anyOf(w.EgressGateways, func(g *gateway) bool { return g.VPCID == vpcID }) ||
		anyOf(w.ACLs, func(a *ACL) bool { return a.VPCID == vpcID }) ||
		anyOf(w.Peerings, func(p *Peering) bool { return !p.Deleted && (p.Requester == vpcID || p.Accepter == vpcID) })
}

// targetField is the field in which a route shows a gateway of any sort.
func targetField(gatewayID string) string {
	switch prefix, _, _ := strings.Cut(gatewayID, "-"); prefix {
	case "nat":
		return "natGatewayId"
	case "eigw":
		return "egressOnlyInternetGatewayId"
	case "pcx":
		return "vpcPeeringConnectionId"
	}
	return "gatewayId"
}

func describeEndpoints(r *request) ([]node, *refusal) {
	return listing[Endpoint]{set: "vpcEndpointSet", idFilter: "vpc-endpoint-id", fields: func(e *Endpoint) []node {
		return []node{text("vpcEndpointId", e.ID), text("vpcId", e.VPCID),
			text("serviceName", "com.amazonaws."+Region+".s3"), e.Tags.set(),
			when(e.Deleting, text("state", "deleting")), when(!e.Deleting, text("state", "available")),
			texts("subnetIdSet", "item", []string{e.SubnetID}), texts("networkInterfaceIdSet", "item", []string{e.InterfaceID})}
	}}.serve(r, r.world.Endpoints)
}

// deleteEndpoints reports a failure inside a success.
func deleteEndpoints(r *request) ([]node, *refusal) {
	var unknown []string
	for _, id := range r.values("VpcEndpointId") {
		endpoint := r.world.Endpoints[id]
		if endpoint == nil {
			unknown = append(unknown, id)
			continue
		}
		endpoint.Deleting = true
		r.later(func() {
			delete(r.world.Interfaces, endpoint.InterfaceID)
			delete(r.world.Endpoints, id)
		})
	}
	return []node{set("unsuccessful", unknown, func(id string) []node {
		return []node{
			text("resourceId", id),
			element("error", text("code", "InvalidVpcEndpoint.NotFound"), text("message", "The endpoint does not exist")),
		}
	})}, nil
}

func describeEgressGateways(r *request) ([]node, *refusal) {
	return listing[gateway]{set: "egressOnlyInternetGatewaySet", maxPage: 255, fields: func(g *gateway) []node {
		return []node{
			text("egressOnlyInternetGatewayId", g.ID),
			g.Tags.set(),
			element("attachmentSet", element("item", text("vpcId", g.VPCID))),
		}
	}}.serve(r, r.world.EgressGateways)
}

func deleteEgressGateway(r *request) ([]node, *refusal) {
	g, err := find(r, r.world.EgressGateways, "EgressOnlyInternetGatewayId", "InvalidGatewayID.NotFound")
	if err != nil {
		return nil, err
	}
	delete(r.world.EgressGateways, g.ID)
	return []node{flag("returnCode", true)}, nil
}

func (w *world) subnetsOf(acl *ACL) []string {
	return slices.DeleteFunc(slices.Clone(acl.Subnets), func(id string) bool { return w.Subnets[id] == nil })
}

// describeACLs also shows the default ACL that each VPC has.
func describeACLs(r *request) ([]node, *refusal) {
	all := where(r.world.ACLs, func(*ACL) bool { return true })
	for _, vpc := range r.world.VPCs {
		id := "acl" + strings.TrimPrefix(vpc.ID, "vpc")
		all[id] = &ACL{ID: id, VPCID: vpc.ID}
	}
	return listing[ACL]{set: "networkAclSet", idFilter: "network-acl-id", fields: func(a *ACL) []node {
		return []node{text("networkAclId", a.ID), text("vpcId", a.VPCID),
			flag("default", r.world.ACLs[a.ID] == nil), a.Tags.set(),
			set("associationSet", r.world.subnetsOf(a), func(id string) []node { return []node{text("subnetId", id)} })}
	}}.serve(r, all)
}

func deleteACL(r *request) ([]node, *refusal) {
	acl, err := find(r, r.world.ACLs, "NetworkAclId", "InvalidNetworkAclID.NotFound")
	if err != nil {
		return nil, err
	}
	if len(r.world.subnetsOf(acl)) > 0 {
		return nil, dependencyViolation(acl.ID)
	}
	delete(r.world.ACLs, acl.ID)
	return done()
}

func describePeerings(r *request) ([]node, *refusal) {
	return listing[Peering]{set: "vpcPeeringConnectionSet", idFilter: "vpc-peering-connection-id",
		fields: func(p *Peering) []node {
			return []node{text("vpcPeeringConnectionId", p.ID), p.Tags.set(),
				element("status", when(p.Deleted, text("code", "deleted")), when(!p.Deleted, text("code", "active"))),
				element("requesterVpcInfo", text("vpcId", p.Requester)),
				element("accepterVpcInfo", text("vpcId", p.Accepter))}
		}}.serve(r, r.world.Peerings)
}

func deletePeering(r *request) ([]node, *refusal) {
	p, err := find(r, r.world.Peerings, "VpcPeeringConnectionId", "InvalidVpcPeeringConnectionID.NotFound")
	if err != nil {
		return nil, err
	}
	p.Deleted = true
	return done()
}
