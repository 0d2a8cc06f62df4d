package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// instances finds the instances of Nodes, for every capability.
type instances struct {
	describer     *describer
	cluster       *clusterResolver
	region, vpcID string

	// While routing counts any callers, lookups join their request: a new Node
	// needs both.
	forLookups, forRoutes sharedRead[instanceKey, map[instanceKey]matches]
	routing               atomic.Int64

	// hops spares CreateRoute a request for a Node that was just looked up.
	// It is keyed by instance ID, and holds running instances only.
	hops memo[string, nextHop]
	// nodes tells a listing which Node an instance ID or an interface ID means.
	nodes memo[string, nodeIdentity]
	// spotStops says of a Spot request whether it is known to stop its instance.
	spotStops memo[string, bool]
}

type nodeIdentity struct {
	name, instanceID, interfaceID string
	// tags are as EC2 showed them when it last described the instance. One that is
	// terminated has none, since no cluster needs its routes.
	tags tags
	// drops means that its source/destination check was on then.
	drops     bool
	described time.Time
}

func (n nodeIdentity) target() cloudprovider.RouteTarget {
	return cloudprovider.RouteTarget{NodeName: n.name, ProviderID: formatProviderID(n.instanceID, "")}
}

func newInstances(d *describer, cluster *clusterResolver, region, vpcID string) *instances {
	fetch := func(ctx context.Context, keys []instanceKey) (map[instanceKey]matches, error) {
		return d.describe(ctx, keys), nil
	}
	return &instances{
		describer: d, cluster: cluster, region: region, vpcID: vpcID,
		forLookups: newSharedRead(lookupWindow, fetch),
		forRoutes:  newSharedRead(routeWindow, fetch),
		hops:       newMemo[string, nextHop](briefly),
		nodes:      newMemo[string, nodeIdentity](forADay),
		spotStops:  newMemo[string, bool](briefly),
	}
}

// located is what became of one Node's instance. At most one field is set, and
// none means that EC2 has no such instance.
type located struct {
	instance *types.Instance
	// foreign says why the Node is not ours to look for.
	foreign string
	err     error
}

// LookupInstances implements [cloudprovider.Instances].
func (s *instances) LookupInstances(
	ctx context.Context, req cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	found, err := s.locate(ctx, "", targetsOf(req.Nodes))
	if err != nil {
		return nil, err
	}
	statuses := mapSlice(found, located.status)
	s.ruleOutHibernation(ctx, found, statuses)
	return statuses, nil
}

func targetsOf(nodes []*v1.Node) []cloudprovider.RouteTarget {
	return mapSlice(nodes, cloudprovider.TargetOf)
}

func mapSlice[In, Out any](in []In, convert func(In) Out) []Out {
	out := make([]Out, len(in))
	for i, value := range in {
		out[i] = convert(value)
	}
	return out
}

// keyOf returns how to ask for a Node, or why not to.
func (s *instances) keyOf(node cloudprovider.RouteTarget) (key instanceKey, foreign string) {
	if node.ProviderID == "" {
		if match := resourceName.FindStringSubmatch(node.NodeName); match != nil {
			return instanceKey{id: match[1]}, ""
		}
		if node.NodeName == "" {
			return key, "it has neither a provider ID nor a name"
		}
		return instanceKey{dnsName: node.NodeName}, ""
	}
	id, zone, ok := parseProviderID(node.ProviderID)
	if !ok {
		return key, fmt.Sprintf("provider ID %q names no EC2 instance", node.ProviderID)
	}
	if region := regionOf(zone); region != "" && region != s.region {
		return key, fmt.Sprintf("it is in region %s, and the provider is in %s", region, s.region)
	}
	return instanceKey{id: id, zone: zone}, ""
}

// locate asks EC2 afresh, in a request that concurrent callers share. It returns
// an error if not one of its requests was answered.
func (s *instances) locate(ctx context.Context, clusterName string, nodes []cloudprovider.RouteTarget) ([]located, error) {
	found, keys := make([]located, len(nodes)), make([]instanceKey, len(nodes))
	var asked []instanceKey
	for i, node := range nodes {
		if keys[i], found[i].foreign = s.keyOf(node); found[i].foreign == "" {
			asked = append(asked, keys[i])
		}
	}
	if len(asked) == 0 {
		return found, ctx.Err()
	}
	shared := s.forLookups
	if s.routing.Load() > 0 {
		shared = s.forRoutes
	}
	answers, err := shared.get(ctx, asked...)
	if err != nil {
		return nil, err
	}
	resolveCluster := sync.OnceValues(func() (string, error) { return s.cluster.resolve(ctx, clusterName) })
	failures := 0
	for i, key := range keys {
		switch answer := answers[key]; {
		case found[i].foreign != "":
		case answer.err != nil:
			found[i].err = answer.err
			failures++
		case len(answer.instances) == 0:
		case key.id != "":
			found[i].instance = answer.instances[0]
		default:
			found[i] = s.choose(key.dnsName, answer.instances, resolveCluster)
		}
		if found[i].instance != nil {
			s.remember(nodes[i].NodeName, found[i].instance)
		}
	}
	if failures == len(nodes) {
		return nil, found[0].err
	}
	return found, nil
}

// choose picks the cluster's instance among those with one private DNS name,
// which is unique only within a VPC. A terminated one proves nothing, since its
// name may have passed to an instance that EC2 does not show yet.
func (s *instances) choose(name string, candidates []*types.Instance, resolveCluster func() (string, error)) located {
	cluster, err := resolveCluster()
	if err != nil {
		return located{err: err}
	}
	var ours, untagged []*types.Instance
	for _, instance := range candidates {
		switch t := ec2Tags(instance.Tags); {
		case stateOf(instance) == types.InstanceStateNameTerminated:
		case s.vpcID != "" && aws.ToString(instance.VpcId) != s.vpcID:
		case cluster == "" || s.vpcID != "" && len(t.clusters()) == 0 || t.name(cluster):
			ours = append(ours, instance)
		default:
			untagged = append(untagged, instance)
		}
	}
	switch {
	case len(ours) == 1:
		return located{instance: ours[0]}
	case len(ours) > 1:
		return located{err: errorOfKind(cloudprovider.ErrInvalid,
			"instances %s and %s are both named %s; set VPC in the cloud config, or the kubelet's --provider-id",
			aws.ToString(ours[0].InstanceId), aws.ToString(ours[1].InstanceId), name)}
	case len(untagged) > 0:
		// It may be the Node's, under a cluster ID that we have wrong.
		return located{err: errorOfKind(cloudprovider.ErrInvalid,
			"instance %s is named %s but lacks the tag %s%s; add the tag, or correct KubernetesClusterID",
			aws.ToString(untagged[0].InstanceId), name, clusterTagPrefix, cluster)}
	}
	return located{}
}

// remember notes what routes need to know of an instance. Without a Node's
// name, it keeps the one it has or assumes the usual one.
func (s *instances) remember(nodeName string, instance *types.Instance) nodeIdentity {
	hop := nextHopOf(instance)
	if hop.state == types.InstanceStateNameRunning {
		s.hops.put(hop.instanceID, hop)
	} else {
		s.hops.forget(hop.instanceID)
	}
	known, _ := s.nodes.get(hop.instanceID)
	known.tags, known.drops, known.described = nil, hop.drops, time.Now()
	if hop.state != types.InstanceStateNameTerminated {
		known.tags = ec2Tags(instance.Tags)
	}
	s.nodes.put(hop.instanceID, known)
	return s.name(hop, cmp.Or(nodeName, known.name, aws.ToString(instance.PrivateDnsName)))
}

// name notes which Node a hop is.
func (s *instances) name(hop nextHop, nodeName string) nodeIdentity {
	node, _ := s.nodes.get(hop.instanceID)
	node.name = cmp.Or(nodeName, node.name)
	node.instanceID = hop.instanceID
	node.interfaceID = cmp.Or(hop.interfaceID, node.interfaceID)
	s.nodes.put(hop.instanceID, node)
	if hop.severalInterfaces {
		s.nodes.put(hop.interfaceID, node)
	}
	return node
}

func stateOf(instance *types.Instance) types.InstanceStateName {
	if instance.State == nil {
		return ""
	}
	return instance.State.Name
}

func zoneOf(instance *types.Instance) string {
	if instance.Placement == nil {
		return ""
	}
	return aws.ToString(instance.Placement.AvailabilityZone)
}

func (l located) status() cloudprovider.InstanceStatus {
	switch {
	case l.err != nil:
		return cloudprovider.InstanceStatus{Err: l.err}
	case l.foreign != "":
		return cloudprovider.InstanceStatus{State: cloudprovider.InstanceForeign, Detail: l.foreign}
	case l.instance == nil:
		return cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Detail: "not found"}
	}
	state := stateOf(l.instance)
	status := cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent, Detail: string(state)}
	switch state {
	case "":
		return cloudprovider.InstanceStatus{Err: errors.New("EC2 shows the instance without a state")}
	case types.InstanceStateNameTerminated:
		status.State, status.Terminated = cloudprovider.InstanceGone, true
	case types.InstanceStateNameStopped:
		status.State, status.MayResume = cloudprovider.InstanceStopped, mayHibernate(l.instance)
		if status.MayResume {
			status.Detail += ", may be hibernating"
		}
	}
	return status
}

// mayHibernate reports whether a stopped instance may have kept its memory. A Spot
// request can have EC2 hibernate an instance whose own options do not say so.
func mayHibernate(instance *types.Instance) bool {
	reason := stateReasonOf(instance)
	spot := instance.InstanceLifecycle == types.InstanceLifecycleTypeSpot || reason == "Server.SpotInstanceShutdown"
	return reason != "Client.UserInitiatedShutdown" && (spot || mayHibernateItself(instance))
}

func mayHibernateItself(instance *types.Instance) bool {
	return stateReasonOf(instance) == "Client.UserInitiatedHibernate" ||
		instance.HibernationOptions != nil && aws.ToBool(instance.HibernationOptions.Configured)
}

func stateReasonOf(instance *types.Instance) string {
	if instance.StateReason == nil {
		return ""
	}
	return aws.ToString(instance.StateReason.Code)
}
