package aws_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

func (a *account) statuses(nodes ...*v1.Node) []cloudprovider.InstanceStatus {
	a.t.Helper()
	statuses, err := a.Instances.LookupInstances(a.t.Context(), cloudprovider.LookupInstancesRequest{Nodes: nodes})
	noError(a.t, err)
	return statuses
}

// status puts the call's error into the answer, as cloudprovider.Wrap does.
func (a *account) status(node *v1.Node) cloudprovider.InstanceStatus {
	statuses, err := a.Instances.LookupInstances(a.t.Context(), cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}})
	if err != nil {
		return cloudprovider.InstanceStatus{Err: err}
	}
	return statuses[0]
}

func statesOf(statuses []cloudprovider.InstanceStatus) string {
	var states []string
	for _, status := range statuses {
		states = append(states, status.State.String())
	}
	return strings.Join(states, " ")
}

func TestStatesAreToldApartInOneCall(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		in := func(state awsserver.InstanceState) *v1.Node {
			instance := a.launchNode()
			a.SetState(instance.ID, state)
			return nodeOf(instance)
		}
		got := a.statuses(in(awsserver.Pending), in(awsserver.Running), in(awsserver.Stopping), in(awsserver.ShuttingDown), in(awsserver.Stopped),
			nodeOf(a.launch(awsserver.Instance{State: awsserver.Stopped, Hibernated: true})), in(awsserver.Terminated),
			newNode("unknown", "aws:///us-east-1a/i-0dead"), nodeOf(a.launch(awsserver.Instance{Hidden: true})))
		same(t, "statuses", got, []cloudprovider.InstanceStatus{
			{State: cloudprovider.InstancePresent, Detail: "pending"},
			{State: cloudprovider.InstancePresent, Detail: "running"},
			{State: cloudprovider.InstancePresent, Detail: "stopping"},
			{State: cloudprovider.InstancePresent, Detail: "shutting-down"},
			{State: cloudprovider.InstanceStopped, Detail: "stopped"},
			{State: cloudprovider.InstanceStopped, Detail: "stopped, may be hibernating", MayResume: true},
			{State: cloudprovider.InstanceGone, Detail: "terminated", Terminated: true},
			{State: cloudprovider.InstanceGone, Detail: "not found"},
			{State: cloudprovider.InstancePresent, Detail: "running"},
		})
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})
	})
}

func TestOthersNodesAreForeignWithoutACall(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		got := a.statuses(newNode("a", "metal://rack/i-1"), newNode("b", "aws:///eu-west-1a/i-1"), newNode("c", "aws:///us-east-1a/task/fargate-ip-10-0-0-1"), newNode("", ""))
		same(t, "states", statesOf(got), "Foreign Foreign Foreign Foreign")
		same(t, "statuses of no Nodes", a.statuses(), nil)
		a.wantCalls(nil)
	})
}

func TestANodeWithoutAProviderIDIsFoundByName(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		elsewhere := a.AddSubnet(awsserver.Subnet{VPCID: a.AddVPC(awsserver.VPC{}).ID})
		a.launch(awsserver.Instance{PrivateIP: "10.0.9.1", SubnetID: elsewhere, Tags: awsserver.Owned("prod-eu")})
		ours := a.launch(awsserver.Instance{PrivateIP: "10.0.9.1", Tags: awsserver.Tags{"KubernetesCluster": cluster}})
		for _, name := range []string{"ip-10-0-9-1.ec2.internal", ours.ID, ours.ID + ".example.com"} {
			same(t, name, a.describe(newNode(name, ""))[0].ProviderID, ours.ProviderID())
		}
		same(t, "a wildcard", a.status(newNode("ip-*", "")), cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Detail: "not found"})

		untagged := a.launch(awsserver.Instance{Tags: awsserver.Tags{}})
		wantError(t, a.status(newNode(untagged.PrivateDNSName, "")).Err, cloudprovider.ErrInvalid, untagged.ID, "kubernetes.io/cluster/prod")
		a.launch(awsserver.Instance{PrivateIP: "10.0.9.1", SubnetID: elsewhere})
		wantError(t, a.status(newNode(ours.PrivateDNSName, "")).Err, cloudprovider.ErrInvalid, "both named", "set VPC")

		a.restart(aws.Options{ClusterID: cluster, VPCID: a.vpc.ID})
		for _, instance := range []awsserver.Instance{ours, untagged} {
			same(t, "within the VPC", a.describe(newNode(instance.PrivateDNSName, ""))[0].ProviderID, instance.ProviderID())
		}
	})
}

func TestEveryPageIsRead(t *testing.T) {
	inBubble(t, awsserver.Options{PageSize: 2, EmptyPages: true}, func(t *testing.T, a *account) {
		var nodes []*v1.Node
		for range 5 {
			nodes = append(nodes, nodeOf(a.launchNode()))
		}
		same(t, "states", statesOf(a.statuses(nodes...)), "Present Present Present Present Present")

		a.Inject(awsserver.Fault{Code: awsserver.Internal, When: func(c awsserver.Call) bool { return strings.HasPrefix(c.Params.Get("NextToken"), "more") }})
		_, err := a.Instances.LookupInstances(t.Context(), cloudprovider.LookupInstancesRequest{Nodes: nodes})
		wantError(t, err, nil, "InternalError")
	})
}

func TestABrokenReplyIsNeverGone(t *testing.T) {
	for name, garble := range map[string]func(string) string{
		"empty":     func(string) string { return "" },
		"text":      func(string) string { return "OK" },
		"a proxy's": func(string) string { return "<html><body>Please sign in</body></html>" },
		"cut short": func(body string) string { return body[:strings.Index(body, "<item>")] },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				a.Inject(awsserver.Fault{Garble: garble})
				wantError(t, a.status(nodeOf(a.launchNode())).Err, nil, "not from AWS")
			})
		})
	}
}

func TestManyNodesTakeFewCalls(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		var nodes []*v1.Node
		for range 210 {
			nodes = append(nodes, nodeOf(a.launchNode()))
		}
		same(t, "Nodes that are present", strings.Count(statesOf(a.statuses(nodes...)), "Present"), 210)
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})

		got := statesOf(a.statuses(append(nodes, newNode("unknown", "i-0dead"))...))
		same(t, "states beside an unknown ID", got, strings.Repeat("Present ", 210)+"Gone")
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 3})

		a.Inject(awsserver.Fault{Code: awsserver.Throttled})
		for _, node := range nodes {
			node.Spec.ProviderID = ""
		}
		_, err := a.Instances.LookupInstances(t.Context(), cloudprovider.LookupInstancesRequest{Nodes: nodes})
		wantError(t, err, cloudprovider.ErrThrottled)
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})
	})
}

func TestNodesThatArriveOneByOneShareRequests(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		var callers sync.WaitGroup
		for range 20 {
			node := nodeOf(a.launchNode())
			callers.Go(func() { same(t, "state", a.status(node).State, cloudprovider.InstancePresent) })
			callers.Go(func() { same(t, "provider ID", a.describe(node)[0].ProviderID, node.Spec.ProviderID) })
			time.Sleep(30 * time.Millisecond)
		}
		callers.Wait()
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1, "ec2:DescribeAvailabilityZones": 1, "ec2:DescribeInstanceTopology": 1})
	})
}

func TestACallerWhoLeavesDoesNotFailTheOthers(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := nodeOf(a.launchNode())
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		go func() {
			_, err := a.Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}})
			same(t, "error", fmt.Sprint(err), context.DeadlineExceeded.Error())
		}()
		time.Sleep(10 * time.Millisecond)
		same(t, "state", a.status(node).State, cloudprovider.InstancePresent)
	})
}

func TestADisruptedZoneDoesNotHideTheOthers(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		far := a.launch(awsserver.Instance{SubnetID: a.AddSubnet(awsserver.Subnet{VPCID: a.vpc.ID, Zone: "us-east-1b"})})
		nodes := []*v1.Node{nodeOf(a.launchNode()), newNode("unknown", "aws:///us-east-1a/i-0dead"), nodeOf(far)}
		a.DisruptZone("us-east-1b")
		wantError(t, a.status(nodes[0]).Err, nil)
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})
		same(t, "states on the next try", statesOf(a.statuses(nodes...)), "Present Gone Unknown")

		a.DisruptZone("")
		time.Sleep(time.Minute)
		a.ResetCalls()
		same(t, "states afterwards", statesOf(a.statuses(nodes...)), "Present Gone Present")
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})
	})
}
