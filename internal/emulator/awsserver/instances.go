package awsserver

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// InstanceState is EC2's name for a state.
type InstanceState string

// The states of an instance.
const (
	Pending      InstanceState = "pending"
	Running      InstanceState = "running"
	Stopping     InstanceState = "stopping"
	Stopped      InstanceState = "stopped"
	ShuttingDown InstanceState = "shutting-down"
	Terminated   InstanceState = "terminated"
)

// Instance is a machine. [Server.AddInstance] needs only SubnetID.
type Instance struct {
	ID, SubnetID string
	Tags         Tags
	// Type defaults to m5.large, and State to Running.
	Type  string
	State InstanceState
	// PrivateIP is the primary interface's, and decides PrivateDNSName unless
	// that is given.
	PrivateIP, PrivateDNSName string
	// SecondaryIPs, IPv6, PublicIP and SecurityGroups are the primary interface's.
	SecondaryIPs, IPv6 []string
	PublicIP           string
	SecurityGroups     []string
	// Hibernated says that the instance, once stopped, has kept its memory.
	Hibernated bool
	// StateReason is the code of the last change of state.
	StateReason string
	// Spot, unless nil, makes it a Spot Instance.
	Spot *SpotRequest
	// Hung keeps it stopping, unless the stop skips its operating system.
	Hung bool
	// Protected refuses termination, and StopProtected a stop.
	Protected, StopProtected bool
	// ImageID is the image that it was launched from.
	ImageID string
	// KeepsInterface gives it a primary interface that was made beforehand, which
	// has no tags and outlives it.
	KeepsInterface bool
	// Hidden keeps a service's instance out of listings that do not ask for those.
	Hidden bool
	// Topology holds the network nodes, for a type that has them.
	Topology []string

	// Zone, VPCID, InterfaceID and RootVolumeID are filled in.
	Zone, VPCID, InterfaceID, RootVolumeID string
}

// ProviderID returns what the instance's Node has in spec.providerID.
func (i Instance) ProviderID() string { return "aws:///" + i.Zone + "/" + i.ID }

// AddInstance launches an instance, with a primary interface and a root volume
// that have its tags and go with it.
func (s *Server) AddInstance(i Instance) Instance {
	defer s.lock()()
	return *clone(s.launch(clone(&i)))
}

func (s *Server) launch(i *Instance) *Instance {
	subnet := must(s.world.Subnets, i.SubnetID)
	i.ID, i.Type, i.State = cmp.Or(i.ID, s.newID("i")), cmp.Or(i.Type, "m5.large"), cmp.Or(i.State, Running)
	i.Zone, i.VPCID = subnet.Zone, subnet.VPCID
	s.world.Instances[i.ID] = i
	primary := s.addInterface(Interface{
		SubnetID: i.SubnetID, Tags: i.Tags, InstanceID: i.ID, DeleteOnTermination: !i.KeepsInterface,
		PrivateIP:      i.PrivateIP,
		SecondaryIPs:   i.SecondaryIPs,
		IPv6:           i.IPv6,
		PublicIP:       i.PublicIP,
		SecurityGroups: i.SecurityGroups,
	})
	if i.KeepsInterface {
		primary.Tags = nil
	}
	i.InterfaceID, i.PrivateIP = primary.ID, primary.PrivateIP
	i.PrivateDNSName = cmp.Or(i.PrivateDNSName, "ip-"+strings.ReplaceAll(i.PrivateIP, ".", "-")+".ec2.internal")
	i.RootVolumeID = s.addVolume(Volume{
		Zone:        i.Zone,
		Tags:        i.Tags,
		Attachments: []Attachment{{InstanceID: i.ID, Device: rootDevice, DeleteOnTermination: true}},
	})
	return i
}

// SetState moves an instance to a state at once.
func (s *Server) SetState(id string, state InstanceState) {
	defer s.lock()()
	instance := must(s.world.Instances, id)
	if instance.State, instance.Hibernated = state, false; state == Terminated {
		s.world.terminate(instance)
	}
}

// Hibernate stops an instance, which keeps its memory.
func (s *Server) Hibernate(id string) {
	defer s.lock()()
	instance := must(s.world.Instances, id)
	instance.State, instance.Hibernated = Stopped, true
}

func (w *world) terminate(instance *Instance) {
	instance.State = Terminated
	for id, eni := range w.Interfaces {
		if eni.InstanceID == instance.ID {
			if eni.InstanceID = ""; eni.DeleteOnTermination {
				delete(w.Interfaces, id)
			}
		}
	}
	for id, volume := range w.Volumes {
		if a := volume.attachment(instance.ID); a != nil {
			if a.DeleteOnTermination {
				delete(w.Volumes, id)
			}
			volume.detach(instance.ID)
		}
	}
}

// dnsName is empty before an instance runs and after it has ended.
func (i *Instance) dnsName() string {
	if i.State == Pending || i.State == Terminated {
		return ""
	}
	return i.PrivateDNSName
}

func describeInstances(r *request) ([]node, *refusal) {
	shown := where(r.world.Instances, func(i *Instance) bool {
		return !i.Hidden || r.form.Get("IncludeManagedResources") == "true"
	})
	ids := r.values("InstanceId")
	switch {
	case len(ids) > 0 && r.form.Has("MaxResults"):
		return nil, refuse("InvalidParameterCombination",
			"The parameter instancesSet cannot be used with the parameter maxResults")
	case r.disrupted != "" && (len(ids) == 0 || slices.ContainsFunc(ids, func(id string) bool {
		return shown[id] != nil && shown[id].Zone == r.disrupted
	})):
		return nil, service{prefix: "ec2"}.refusalFor(Fault{Code: Internal}, "")
	case len(ids) > 0:
		var err *refusal
		if shown, err = named(shown, ids); err != nil {
			return nil, err
		}
	}
	interfaces, volumes := map[string][]*Interface{}, map[string][]*Volume{}
	// The primary interface comes last, since the order is unspecified.
	for _, eni := range slices.Backward(sorted(r.world.Interfaces)) {
		interfaces[eni.InstanceID] = append(interfaces[eni.InstanceID], eni)
	}
	for _, volume := range sorted(r.world.Volumes) {
		for _, a := range volume.Attachments {
			volumes[a.InstanceID] = append(volumes[a.InstanceID], volume)
		}
	}
	return listing[Instance]{
		set: "reservationSet", idFilter: "instance-id", tags: func(i *Instance) Tags { return i.Tags },
		filters: map[string]func(*Instance) string{"private-dns-name": (*Instance).dnsName},
		fields: func(i *Instance) []node {
			return []node{element("instancesSet", element("item", r.world.instanceFields(i, interfaces[i.ID], volumes[i.ID])...))}
		},
	}.serve(r, shown)
}

// named fails for all the IDs if one is unknown.
func named(all map[string]*Instance, ids []string) (map[string]*Instance, *refusal) {
	if len(ids) > 1000 {
		return nil, refuse("InvalidParameterValue", "At most 1000 instance IDs may be given")
	}
	found := map[string]*Instance{}
	var unknown []string
	for _, id := range ids {
		if found[id] = all[id]; all[id] == nil {
			unknown = append(unknown, id)
		}
	}
	if len(unknown) > 0 {
		return nil, refuse("InvalidInstanceID.NotFound", "The instance IDs '%s' do not exist", strings.Join(unknown, ", "))
	}
	return found, nil
}

func (w *world) instanceFields(i *Instance, interfaces []*Interface, volumes []*Volume) []node {
	fields := []node{
		text("instanceId", i.ID), text("instanceType", i.Type), i.Tags.set(),
		element("instanceState", text("name", string(i.State))), element("placement", text("availabilityZone", i.Zone)),
		{name: "privateDnsName", text: i.dnsName()},
		when(i.Hibernated, element("stateReason", text("code", "Client.UserInitiatedHibernate"))),
		when(i.StateReason != "" && !i.Hibernated, element("stateReason", text("code", i.StateReason))),
		when(i.Spot != nil, text("instanceLifecycle", "spot")), text("spotInstanceRequestId", i.spotRequestID()),
		when(i.Hidden, element("operator", flag("managed", true))),
	}
	primary := w.Interfaces[i.InterfaceID]
	if primary == nil {
		return fields
	}
	publicIP := w.publicIP(primary)
	return append(fields,
		text("vpcId", i.VPCID), text("subnetId", i.SubnetID), text("privateIpAddress", i.PrivateIP), text("ipAddress", publicIP),
		when(publicIP != "",
			text("dnsName", fmt.Sprintf("ec2-%s.compute-1.amazonaws.com", strings.ReplaceAll(publicIP, ".", "-")))),
		flag("sourceDestCheck", !primary.Forwards), primary.groupSet(),
		text("rootDeviceName", rootDevice), text("imageId", i.ImageID),
		set("networkInterfaceSet", interfaces, w.interfaceFields),
		set("blockDeviceMapping", volumes, func(v *Volume) []node {
			a := v.attachment(i.ID)
			return []node{text("deviceName", a.Device), element("ebs", v.attachmentFields(*a)...)}
		}))
}

func describeTopology(r *request) ([]node, *refusal) {
	ids := r.values("InstanceId")
	if len(ids) > 100 {
		return nil, refuse("InvalidParameterValue", "At most 100 instance IDs may be given")
	}
	placed := where(r.world.Instances, func(i *Instance) bool {
		return len(i.Topology) > 0 && i.State == Running && slices.Contains(ids, i.ID)
	})
	page, next := r.page(slices.Sorted(maps.Keys(placed)), 20, r.form.Get("NextToken"))
	return []node{text("nextToken", next), set("instanceSet", page, func(id string) []node {
		return []node{text("instanceId", id), texts("networkNodeSet", "item", placed[id].Topology)}
	})}, nil
}

// describeZones gives us-east-1a the ID use1-az1, and so on to f.
func describeZones(*request) ([]node, *refusal) {
	return []node{set("availabilityZoneInfo", []rune("abcdef"), func(letter rune) []node {
		return []node{text("zoneName", Region+string(letter)), text("zoneId", fmt.Sprint("use1-az", letter-'a'+1))}
	})}, nil
}

// soleInterface is the interface that an instance's ID stands for.
func (r *request) soleInterface(orPrimary bool) (*Interface, *refusal) {
	instance, err := find(r, r.world.Instances, "InstanceId", "InvalidInstanceID.NotFound")
	switch {
	case err != nil:
		return nil, err
	case instance.State == Terminated:
		return nil, refuse("IncorrectInstanceState", "The instance '%s' is not in a valid state for this operation.", instance.ID)
	case !orPrimary && anyOf(r.world.Interfaces, func(i *Interface) bool {
		return i.InstanceID == instance.ID && i.ID != instance.InterfaceID
	}):
		return nil, refuse("InvalidInstanceID", "There are multiple interfaces attached to instance '%s'. "+
			"Please specify an interface ID for the operation instead.", instance.ID)
	}
	return r.world.Interfaces[instance.InterfaceID], nil
}

func modifyInstance(r *request) ([]node, *refusal) {
	if r.form.Has("BlockDeviceMapping.1.DeviceName") {
		return modifyMapping(r)
	}
	eni, err := r.soleInterface(r.opts.InstanceMeansPrimary)
	if err != nil {
		return nil, err
	}
	eni.Forwards = r.form.Get("SourceDestCheck.Value") == "false"
	return done()
}

func terminateInstances(r *request) ([]node, *refusal) {
	instances, err := named(r.world.Instances, r.values("InstanceId"))
	if err != nil {
		return nil, err
	}
	for _, instance := range sorted(instances) {
		if instance.Protected {
			return nil, refuse("OperationNotPermitted", "The instance '%s' may not be terminated. "+
				"Modify its 'disableApiTermination' instance attribute and try again.", instance.ID)
		}
	}
	for _, instance := range sorted(instances) {
		if r.shutDown(instance) {
			r.replace(instance)
		}
	}
	return []node{set("instancesSet", sorted(instances), func(i *Instance) []node {
		return []node{text("instanceId", i.ID)}
	})}, nil
}

// shutDown reports whether the instance was not already ending.
func (s *Server) shutDown(instance *Instance) bool {
	if instance.State == Terminated || instance.State == ShuttingDown {
		return false
	}
	instance.State = ShuttingDown
	s.later(func() { s.world.terminate(instance) })
	return true
}
