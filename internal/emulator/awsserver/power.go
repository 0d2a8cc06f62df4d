package awsserver

import (
	"regexp"
	"slices"
	"strings"
)

// SpotRequest is the request behind a Spot Instance.
type SpotRequest struct {
	// Type is "one-time" or "persistent", and State "active" or "cancelled".
	Type, State, LaunchGroup string
	// OnInterruption is "terminate", "stop" or "hibernate".
	OnInterruption string
}

// withInstanceStore matches families such as m5d, i3 and d3.
var withInstanceStore = regexp.MustCompile(`^([a-z]+[0-9]+[a-z]*d[a-z]*|[id][0-9]+[a-z]*)\.`)

// ebsCards gives the largest size of each family two cards.
func ebsCards(instanceType string) int {
	if strings.HasSuffix(instanceType, ".48xlarge") {
		return 2
	}
	return 1
}

func describeInstanceTypes(r *request) ([]node, *refusal) {
	return []node{set("instanceTypeSet", r.values("InstanceType"), func(name string) []node {
		return []node{
			text("instanceType", name), flag("instanceStorageSupported", withInstanceStore.MatchString(name)),
			element("ebsInfo", when(ebsCards(name) > 1, number("maximumEbsCards", ebsCards(name)))),
		}
	})}, nil
}

func (i *Instance) spotRequestID() string {
	if i.Spot == nil {
		return ""
	}
	return "sir" + strings.TrimPrefix(i.ID, "i")
}

func describeSpotRequests(r *request) ([]node, *refusal) {
	ids := append(r.values("SpotInstanceRequestId"), r.values("Filter.1.Value")...)
	found := where(r.world.Instances, func(i *Instance) bool { return slices.Contains(ids, i.spotRequestID()) })
	return []node{set("spotInstanceRequestSet", sorted(found), func(i *Instance) []node {
		return []node{
			text("spotInstanceRequestId", i.spotRequestID()), text("type", i.Spot.Type), text("state", i.Spot.State),
			text("launchGroup", i.Spot.LaunchGroup), text("instanceInterruptionBehavior", i.Spot.OnInterruption),
		}
	})}, nil
}

func describeInstanceAttribute(r *request) ([]node, *refusal) {
	instance, err := find(r, r.world.Instances, "InstanceId", "InvalidInstanceID.NotFound")
	if err != nil {
		return nil, err
	}
	name := r.form.Get("Attribute")
	value, ok := map[string]bool{"disableApiStop": instance.StopProtected, "disableApiTermination": instance.Protected}[name]
	if !ok {
		return nil, refuse("InvalidParameterValue", "Value (%s) for parameter attribute is invalid. Unknown attribute.", name)
	}
	return []node{text("instanceId", instance.ID), element(name, flag("value", value))}, nil
}

// stopInstance is StopInstances for one instance.
func stopInstance(r *request) ([]node, *refusal) {
	instance, err := find(r, r.world.Instances, "InstanceId.1", "InvalidInstanceID.NotFound")
	switch {
	case err != nil:
		return nil, err
	case instance.StopProtected:
		return nil, refuse("OperationNotPermitted",
			"The instance '%s' may not be stopped. Modify its 'disableApiStop' instance attribute.", instance.ID)
	case instance.Spot != nil &&
		(instance.Spot.Type != "persistent" || instance.Spot.State != "active" || instance.Spot.LaunchGroup != ""):
		return nil, refuse("UnsupportedOperation", "You can't stop the Spot Instance '%s'.", instance.ID)
	case instance.State == Stopped:
		return nil, nil
	case instance.State != Running && instance.State != Stopping:
		return nil, refuse("IncorrectInstanceState", "The instance '%s' is not in a state from which it can be stopped.",
			instance.ID)
	}
	instance.State = Stopping
	if instance.Hung && r.form.Get("SkipOsShutdown") != "true" {
		return nil, nil
	}
	r.later(func() {
		if instance.State == Stopping {
			instance.State, instance.StateReason = Stopped, "Client.UserInitiatedShutdown"
		}
	})
	return nil, nil
}
