package awsserver

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const rootDevice = "/dev/xvda"

var deviceSyntax = regexp.MustCompile(`^/dev/(sd[b-z]|xvd[b-z]|xvd[a-c][a-z]|xvdd[a-x])$`)

// Volume is an EBS volume. Zone defaults to us-east-1a.
type Volume struct {
	ID, Zone    string
	Tags        Tags
	MultiAttach bool
	// StuckAttaches is how many attaches stay attaching until they are detached.
	StuckAttaches int
	Attachments   []Attachment
	// Deleting is filled in.
	Deleting bool
}

// Attachment ties a volume to an instance. State defaults to "attached".
type Attachment struct {
	InstanceID, Device, State string
	DeleteOnTermination       bool
	Card                      int
}

// AddVolume returns a new volume's ID.
func (s *Server) AddVolume(volume Volume) string {
	defer s.lock()()
	return s.addVolume(*clone(&volume))
}

func (s *Server) addVolume(volume Volume) string {
	volume.ID, volume.Zone = s.newID("vol"), cmp.Or(volume.Zone, Region+"a")
	for i, a := range volume.Attachments {
		volume.Attachments[i].State = cmp.Or(a.State, "attached")
	}
	s.world.Volumes[volume.ID] = &volume
	return volume.ID
}

// Volume returns the truth about a volume.
func (s *Server) Volume(id string) Volume {
	defer s.lock()()
	return *clone(must(s.world.Volumes, id))
}

func (v *Volume) attachment(instanceID string) *Attachment {
	if i := slices.IndexFunc(v.Attachments, func(a Attachment) bool { return a.InstanceID == instanceID }); i >= 0 {
		return &v.Attachments[i]
	}
	return nil
}

func (v *Volume) detach(instanceID string) {
	v.Attachments = slices.DeleteFunc(v.Attachments, func(a Attachment) bool { return a.InstanceID == instanceID })
}

func (v *Volume) state() string {
	switch {
	case v.Deleting:
		return "deleting"
	case len(v.Attachments) > 0:
		return "in-use"
	}
	return "available"
}

func (v *Volume) attachmentFields(a Attachment) []node {
	return []node{
		text("volumeId", v.ID), text("instanceId", a.InstanceID), text("device", a.Device), text("status", a.State),
		flag("deleteOnTermination", a.DeleteOnTermination), number("ebsCardIndex", a.Card),
	}
}

func describeVolumes(r *request) ([]node, *refusal) {
	return listing[Volume]{set: "volumeSet", idFilter: "volume-id", fields: func(v *Volume) []node {
		return []node{text("volumeId", v.ID), text("availabilityZone", v.Zone), text("status", v.state()),
			flag("multiAttachEnabled", v.MultiAttach),
			v.Tags.set(), set("attachmentSet", v.Attachments, v.attachmentFields)}
	}}.serve(r, r.world.Volumes)
}

func (r *request) namedVolume() (*Volume, *refusal) {
	return find(r, r.world.Volumes, "VolumeId", "InvalidVolume.NotFound")
}

func attachVolume(r *request) ([]node, *refusal) {
	volume, err := r.namedVolume()
	if err != nil {
		return nil, err
	}
	instance, err := find(r, r.world.Instances, "InstanceId", "InvalidInstanceID.NotFound")
	if err != nil {
		return nil, err
	}
	device := r.form.Get("Device")
	card, _ := strconv.Atoi(r.form.Get("EbsCardIndex"))
	slot := func(name string) string { return strings.Replace(name, "/sd", "/xvd", 1) }
	held := where(r.world.Volumes, func(v *Volume) bool { return v.attachment(instance.ID) != nil })
	switch {
	case instance.State != Running && instance.State != Stopped:
		return nil, refuse("IncorrectState", "Instance '%s' is not 'running'.", instance.ID)
	case volume.Zone != instance.Zone:
		return nil, refuse("InvalidVolume.ZoneMismatch",
			"The volume '%s' is not in the same availability zone as instance '%s'", volume.ID, instance.ID)
	case volume.Deleting:
		return nil, refuse("IncorrectState", "%s is not 'available'.", volume.ID)
	case held[volume.ID] != nil || len(volume.Attachments) > 0 && !volume.MultiAttach:
		return nil, refuse("VolumeInUse", "%s is already attached to an instance", volume.ID)
	case anyOf(held, func(v *Volume) bool { return slot(v.attachment(instance.ID).Device) == slot(device) }):
		return nil, refuse("InvalidParameterValue",
			"Invalid value '%s' for unixDevice. Attachment point %[1]s is already in use", device)
	case !deviceSyntax.MatchString(device):
		return nil, refuse("InvalidParameterValue",
			"Value (%s) for parameter device is invalid. %[1]s is not a valid EBS device name.", device)
	case card >= ebsCards(instance.Type):
		return nil, refuse("InvalidParameterValue", "Instance '%s' has no EBS card %d", instance.ID, card)
	case len(held) >= r.opts.MaxAttachments:
		return nil, refuse("AttachmentLimitExceeded",
			"You've reached the limit on the number of volumes that can be attached to '%s'", instance.ID)
	}
	attaching := Attachment{InstanceID: instance.ID, Device: device, State: "attaching", Card: card}
	volume.Attachments = append(volume.Attachments, attaching)
	if volume.StuckAttaches > 0 {
		volume.StuckAttaches--
		return volume.attachmentFields(attaching), nil
	}
	r.later(func() {
		if a := volume.attachment(instance.ID); a != nil && *a == attaching {
			a.State = "attached"
		}
	})
	return volume.attachmentFields(attaching), nil
}

// detachVolume takes the volume from any holder if the request names none.
func detachVolume(r *request) ([]node, *refusal) {
	volume, err := r.namedVolume()
	if err != nil {
		return nil, err
	}
	if len(volume.Attachments) == 0 {
		return nil, refuse("IncorrectState", "Volume '%s' is in the '%s' state.", volume.ID, volume.state())
	}
	holder := cmp.Or(r.form.Get("InstanceId"), volume.Attachments[0].InstanceID)
	a := volume.attachment(holder)
	switch {
	case a == nil:
		return nil, refuse("InvalidAttachment.NotFound", "The volume '%s' is not attached to instance '%s'", volume.ID, holder)
	case a.Device == rootDevice && r.world.Instances[holder].State != Stopped:
		return nil, refuse("IncorrectState", "Unable to detach root volume '%s' from instance '%s'", volume.ID, holder)
	case a.State != "detaching":
		a.State = "detaching"
		r.later(func() { volume.detach(holder) })
	}
	return volume.attachmentFields(*a), nil
}

func deleteVolume(r *request) ([]node, *refusal) {
	volume, err := r.namedVolume()
	switch {
	case err != nil:
		return nil, err
	case len(volume.Attachments) > 0:
		return nil, refuse("VolumeInUse", "Volume %s is currently attached to %s", volume.ID, volume.Attachments[0].InstanceID)
	case volume.Deleting:
		return nil, refuse("IncorrectState", "The volume '%s' is 'deleting'", volume.ID)
	}
	volume.Deleting = true
	r.later(func() { delete(r.world.Volumes, volume.ID) })
	return done()
}

func modifyMapping(r *request) ([]node, *refusal) {
	device := r.form.Get("BlockDeviceMapping.1.DeviceName")
	for _, volume := range r.world.Volumes {
		if a := volume.attachment(r.form.Get("InstanceId")); a != nil && a.Device == device {
			a.DeleteOnTermination = r.form.Get("BlockDeviceMapping.1.Ebs.DeleteOnTermination") != "false"
			return done()
		}
	}
	return nil, refuse("InvalidInstanceAttributeValue", "No device is currently mapped at %s", device)
}

// tagVolume is CreateTags for one volume and one tag.
func tagVolume(r *request) ([]node, *refusal) {
	volume, err := find(r, r.world.Volumes, "ResourceId.1", "InvalidVolume.NotFound")
	if err != nil {
		return nil, err
	}
	volume.Tags = volume.Tags.With(Tags{r.form.Get("Tag.1.Key"): r.form.Get("Tag.1.Value")})
	return done()
}
