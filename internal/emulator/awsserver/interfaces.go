package awsserver

import (
	"cmp"
	"fmt"
	"slices"
)

// Interface is a network interface. [Server.AddInterface] needs only SubnetID.
type Interface struct {
	ID, SubnetID, Description string
	Tags                      Tags
	PrivateIP, PublicIP       string
	SecondaryIPs, IPv6        []string
	SecurityGroups            []string
	// InstanceID, unless empty, holds the interface at DeviceIndex.
	InstanceID          string
	DeviceIndex         int
	DeleteOnTermination bool
	// Owner, unless empty, is the resource of a service that manages the interface.
	Owner string
	// Forwards means that the source/destination check is off.
	Forwards bool
	// VPCID is filled in.
	VPCID string
}

// AddInterface returns a new interface's ID.
func (s *Server) AddInterface(i Interface) string {
	defer s.lock()()
	return s.addInterface(*clone(&i)).ID
}

// Interface returns the truth about an interface.
func (s *Server) Interface(id string) Interface {
	defer s.lock()()
	return *clone(must(s.world.Interfaces, id))
}

// StopForwarding turns an interface's source/destination check on.
func (s *Server) StopForwarding(id string) {
	defer s.lock()()
	must(s.world.Interfaces, id).Forwards = false
}

func (s *Server) addInterface(i Interface) *Interface {
	i.ID, i.VPCID = s.newID("eni"), must(s.world.Subnets, i.SubnetID).VPCID
	i.PrivateIP = cmp.Or(i.PrivateIP, fmt.Sprintf("10.0.%d.%d", s.serial/250%256, s.serial%250+4))
	s.world.Interfaces[i.ID] = &i
	return &i
}

func (i *Interface) inUse() bool { return i.InstanceID != "" || i.Owner != "" }

func (i *Interface) groupSet() node {
	return set("groupSet", i.SecurityGroups, func(id string) []node { return []node{text("groupId", id)} })
}

func (w *world) publicIP(i *Interface) string {
	for _, a := range w.Addresses {
		if a.InterfaceID == i.ID {
			return a.IP
		}
	}
	return i.PublicIP
}

func (w *world) interfaceFields(i *Interface) []node {
	status := "available"
	if i.inUse() {
		status = "in-use"
	}
	return []node{
		text("networkInterfaceId", i.ID), text("subnetId", i.SubnetID), text("vpcId", i.VPCID),
		text("description", i.Description),
		text("status", status), flag("sourceDestCheck", !i.Forwards), flag("requesterManaged", i.Owner != ""), i.groupSet(),
		when(w.publicIP(i) != "", element("association", text("publicIp", w.publicIP(i)))),
		when(i.inUse(), element("attachment", text("instanceId", i.InstanceID), number("deviceIndex", i.DeviceIndex),
			text("status", "attached"), flag("deleteOnTermination", i.DeleteOnTermination))),
		set("privateIpAddressesSet", slices.Concat(i.SecondaryIPs, []string{i.PrivateIP}), func(ip string) []node {
			return []node{text("privateIpAddress", ip), flag("primary", ip == i.PrivateIP)}
		}),
		set("ipv6AddressesSet", i.IPv6, func(ip string) []node { return []node{text("ipv6Address", ip)} }),
	}
}

func describeInterfaces(r *request) ([]node, *refusal) {
	return listing[Interface]{set: "networkInterfaceSet", idFilter: "network-interface-id",
		fields: func(i *Interface) []node { return append(r.world.interfaceFields(i), i.Tags.set()) },
	}.serve(r, r.world.Interfaces)
}

func (r *request) namedInterface() (*Interface, *refusal) {
	return find(r, r.world.Interfaces, "NetworkInterfaceId", "InvalidNetworkInterfaceID.NotFound")
}

func modifyInterface(r *request) ([]node, *refusal) {
	eni, err := r.namedInterface()
	if err != nil {
		return nil, err
	}
	eni.Forwards = r.form.Get("SourceDestCheck.Value") == "false"
	return done()
}

func deleteInterface(r *request) ([]node, *refusal) {
	eni, err := r.namedInterface()
	if err != nil {
		return nil, err
	}
	if eni.inUse() {
		return nil, refuse("InvalidParameterValue", "Network interface '%s' is currently in use.", eni.ID)
	}
	delete(r.world.Interfaces, eni.ID)
	return done()
}
