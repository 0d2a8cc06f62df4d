package aws_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

var persistentSpot = &awsserver.SpotRequest{Type: "persistent", State: "active", OnInterruption: "hibernate"}

func (a *account) checkStop(i awsserver.Instance) error {
	return a.Power.CheckStop(a.t.Context(), cloudprovider.StopInstanceRequest{Node: nodeOf(i)})
}

func (a *account) stop(i awsserver.Instance) error {
	return a.Power.StopInstance(a.t.Context(), cloudprovider.StopInstanceRequest{Node: nodeOf(i)})
}

func (a *account) usePower() {
	spot := a.launch(awsserver.Instance{Spot: persistentSpot})
	noError(a.t, a.checkStop(spot))
	noError(a.t, a.stop(spot))
}

func TestAHungInstanceStopsAndMayThenBeFenced(t *testing.T) {
	inBubble(t, awsserver.Options{Delay: 10 * time.Second}, func(t *testing.T, a *account) {
		for _, spot := range []*awsserver.SpotRequest{nil, persistentSpot} {
			// Termination protection does not concern a stop.
			hung := a.launch(awsserver.Instance{Hung: true, Protected: true, Spot: spot})
			noError(t, a.checkStop(hung))
			noError(t, a.stop(hung))
			same(t, "once accepted", a.status(nodeOf(hung)).State, cloudprovider.InstancePresent)
			time.Sleep(10 * time.Second)
			same(t, "later", a.status(nodeOf(hung)), cloudprovider.InstanceStatus{State: cloudprovider.InstanceStopped, Detail: "stopped"})
		}
	})
}

func TestWhatAStopWouldDestroyOrWipeIsRefused(t *testing.T) {
	tagged := func(key string) awsserver.Instance {
		return awsserver.Instance{Tags: owned.With(awsserver.Tags{key: "x"})}
	}
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.restart(aws.Options{ClusterID: cluster, VPCID: a.vpc.ID})
		for _, tc := range []struct {
			words    string
			instance awsserver.Instance
		}{
			{"instance store", awsserver.Instance{Type: "m5d.large"}},
			{"Auto Scaling group", tagged("aws:autoscaling:groupName")},
			{"Karpenter", tagged("karpenter.sh/nodepool")},
			{"Karpenter", tagged("karpenter.sh/provisioner-name")},
			{"EC2 Fleet", tagged("aws:ec2:fleet-id")},
			{"Spot Fleet", tagged("aws:ec2spot:fleet-request-id")},
			{"AWS service", awsserver.Instance{Hidden: true}},
			{"one-time", awsserver.Instance{Spot: &awsserver.SpotRequest{Type: "one-time", State: "active"}}},
			{"cancelled", awsserver.Instance{Spot: &awsserver.SpotRequest{Type: "persistent", State: "cancelled"}}},
			{"in a group", awsserver.Instance{Spot: &awsserver.SpotRequest{Type: "persistent", State: "active", LaunchGroup: "g"}}},
			{"stop protection", awsserver.Instance{StopProtected: true}},
			{"kubernetes.io/cluster/prod", awsserver.Instance{Tags: awsserver.Tags{}}},
			{"kubernetes.io/cluster/prod", awsserver.Instance{Tags: awsserver.Owned("staging")}},
			{a.vpc.ID, awsserver.Instance{SubnetID: a.AddSubnet(awsserver.Subnet{VPCID: a.AddVPC(awsserver.VPC{}).ID})}},
		} {
			wantError(t, a.checkStop(a.launch(tc.instance)), cloudprovider.ErrInvalid, tc.words)
		}
		same(t, "stops", len(a.Calls("ec2:StopInstances")), 0)
	})
}

func TestAReadThatFailsAllowsNoStop(t *testing.T) {
	for _, action := range []string{"DescribeInstances", "DescribeSpotInstanceRequests", "DescribeInstanceTypes", "DescribeInstanceAttribute"} {
		inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
			a.Inject(awsserver.Fault{Action: "ec2:" + action, Code: awsserver.Denied})
			wantError(t, a.checkStop(a.launch(awsserver.Instance{Spot: persistentSpot})), cloudprovider.ErrDenied, "allow ec2:"+action)
		})
	}
}

func TestASpotInstanceThatEC2StoppedMayBeHibernating(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		for _, tc := range []struct {
			spot   *awsserver.SpotRequest
			reason string
			want   bool
		}{
			{persistentSpot, "Server.SpotInstanceShutdown", true},
			{nil, "Server.SpotInstanceShutdown", true},
			{persistentSpot, "", true},
			{persistentSpot, "Client.UserInitiatedShutdown", false},
			{nil, "Server.ScheduledStop", false},
		} {
			stopped := a.launch(awsserver.Instance{State: awsserver.Stopped, Spot: tc.spot, StateReason: tc.reason})
			same(t, "MayResume after "+tc.reason, a.status(nodeOf(stopped)).MayResume, tc.want)
		}
	})
}

func (a *account) launchInterrupted() awsserver.Instance {
	return a.launch(awsserver.Instance{
		State: awsserver.Stopped, StateReason: "Server.SpotInstanceShutdown", Spot: &awsserver.SpotRequest{OnInterruption: "stop"},
	})
}

func TestASpotInstanceMayBeFencedOnceItsRequestIsSeenToStopIt(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := nodeOf(a.launchInterrupted())
		allow := a.Inject(awsserver.Fault{Action: "ec2:DescribeSpotInstanceRequests", Code: awsserver.Denied})
		same(t, "MayResume without the permission", a.status(node).MayResume, true)
		allow()
		time.Sleep(2 * time.Minute)
		same(t, "status", a.status(node), cloudprovider.InstanceStatus{State: cloudprovider.InstanceStopped, Detail: "stopped"})
	})
}
