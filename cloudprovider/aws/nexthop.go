package aws

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// nextHop is what a route needs to know of its instance.
type nextHop struct {
	instanceID, vpcID string
	// interfaceID is the primary interface.
	interfaceID string
	// severalInterfaces means that EC2 wants the interface named, and not the
	// instance.
	severalInterfaces bool
	// forwards and drops mean that EC2 shows the source/destination check as off,
	// and as on. It may show neither.
	forwards, drops bool
	state           types.InstanceStateName
}

func nextHopOf(instance *types.Instance) nextHop {
	hop := nextHop{instanceID: aws.ToString(instance.InstanceId), vpcID: aws.ToString(instance.VpcId), state: stateOf(instance)}
	check := instance.SourceDestCheck
	if interfaces := interfacesOf(instance); len(interfaces) > 0 {
		hop.interfaceID, hop.severalInterfaces = aws.ToString(interfaces[0].NetworkInterfaceId), len(interfaces) > 1
		if hop.severalInterfaces || check == nil {
			check = interfaces[0].SourceDestCheck
		}
	}
	hop.forwards, hop.drops = check != nil && !*check, aws.ToBool(check)
	return hop
}

// targetFields names the hop as EC2 wants it.
func (h nextHop) targetFields() (instanceID, interfaceID *string) {
	if h.severalInterfaces {
		return nil, &h.interfaceID
	}
	return &h.instanceID, nil
}

// takes reports whether a route goes to the hop's primary interface.
func (h nextHop) takes(route tableRoute) bool {
	if route.interfaceID != "" && h.interfaceID != "" {
		return route.interfaceID == h.interfaceID
	}
	return route.instanceID == h.instanceID
}

// nextHop finds a Node's instance. Only an ID is answered from memory, since a
// name can pass to another instance.
func (s *instances) nextHop(ctx context.Context, clusterName string, node cloudprovider.RouteTarget) (nextHop, error) {
	key, _ := s.keyOf(node)
	if hop, ok := s.hops.get(key.id); ok {
		return hop, nil
	}
	s.routing.Add(1)
	defer s.routing.Add(-1)
	found, err := s.locate(ctx, clusterName, []cloudprovider.RouteTarget{node})
	if err != nil {
		return nextHop{}, err
	}
	switch status := found[0].status(); status.State {
	case cloudprovider.InstanceUnknown:
		return nextHop{}, status.Err
	case cloudprovider.InstanceForeign:
		return nextHop{}, errorOfKind(cloudprovider.ErrInvalid, "no route can lead to Node %q: %s", node.NodeName, status.Detail)
	case cloudprovider.InstanceGone:
		return nextHop{}, s.missing(node, status)
	}
	return nextHopOf(found[0].instance), nil
}

// forward turns the source/destination check off, without which the instance
// drops its Pods' packets.
func (r *routes) forward(ctx context.Context, hop nextHop) error {
	if hop.forwards || r.justForwarded(hop.instanceID, time.Now()) {
		return nil
	}
	off := &types.AttributeBooleanValue{Value: aws.Bool(false)}
	onInstance := func() error {
		_, err := r.ec2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
			InstanceId:      &hop.instanceID,
			SourceDestCheck: off,
		})
		return err
	}
	var err error
	if hop.severalInterfaces {
		_, err = r.ec2.ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{
			NetworkInterfaceId: &hop.interfaceID,
			SourceDestCheck:    off,
		})
		if errors.Is(err, cloudprovider.ErrDenied) {
			// The vendor's policy lacks that action. If EC2 refuses the other one
			// too, the missing permission is what the user must hear of.
			if second := onInstance(); !errors.Is(second, cloudprovider.ErrInvalid) &&
				!errors.Is(second, cloudprovider.ErrDenied) {
				err = second
			}
		}
	} else {
		err = onInstance()
	}
	if err != nil {
		return fmt.Errorf("turn off the source/destination check of %s: %w", hop.instanceID, err)
	}
	r.forwarding.put(hop.instanceID, time.Now())
	return nil
}

// justForwarded reports whether a read at the given time may not yet show that we
// turned an instance's check off.
func (r *routes) justForwarded(instanceID string, readAt time.Time) bool {
	turnedOff, ok := r.forwarding.get(instanceID)
	return ok && readAt.Sub(turnedOff) < briefly
}

// drops reports whether the instance, as it was last described, drops a route's packets
// because its check is on.
func (r *routes) drops(node nodeIdentity, route tableRoute) bool {
	toPrimary := route.interfaceID == "" || route.interfaceID == node.interfaceID
	return node.drops && toPrimary && !route.blackhole && !r.justForwarded(node.instanceID, node.described)
}
