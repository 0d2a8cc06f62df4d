package aws_test

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/routes"
)

// manage runs the initializer and the route controller until the test ends.
func (a *account) manage(client kubernetes.Interface) {
	cloud, err := cloudprovider.Wrap(a.provider, cloudprovider.WrapOptions{})
	noError(a.t, err)
	factory, recorder := informers.NewSharedInformerFactory(client, 0), &record.FakeRecorder{}
	initializer, err := cloudnode.NewInitializer(client, factory.Core().V1().Nodes(), cloud, cloudnode.InitializerOptions{Recorder: recorder})
	noError(a.t, err)
	router, err := routes.New(client, factory.Core().V1().Nodes(), cloud, routes.Options{ClusterCIDRs: []netip.Prefix{clusterCIDR}, Recorder: recorder})
	noError(a.t, err)

	ctx, cancel := context.WithCancel(klog.NewContext(a.t.Context(), ktesting.NewLogger(a.t, ktesting.NewConfig(ktesting.Verbosity(0)))))
	var running errgroup.Group
	running.Go(func() error { return initializer.Run(ctx) })
	running.Go(func() error { return router.Run(ctx) })
	factory.Start(ctx.Done())
	a.t.Cleanup(func() {
		cancel()
		noError(a.t, running.Wait())
		factory.Shutdown()
	})
}

func TestFortyNewNodesTakeAtMostAHundredCalls(t *testing.T) {
	for _, tc := range []struct {
		gap    time.Duration
		byName bool
	}{{0, true}, {20 * time.Millisecond, false}, {200 * time.Millisecond, true}, {200 * time.Millisecond, false}} {
		t.Run(fmt.Sprintf("%+v", tc), func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				a.AllowOnly(vendorPolicy...)
				table, client := a.table(owned), fake.NewCluster()
				a.manage(client)
				want := map[string]string{}
				for i := range 40 {
					instance := a.launchNode()
					node := nodeOf(instance)
					if tc.byName {
						node.Spec.ProviderID = ""
					}
					node.Spec.PodCIDRs = []string{podCIDR(i)}
					node.Spec.Taints = []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}}
					_, err := client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
					noError(t, err)
					want[podCIDR(i)] = instance.ID
					time.Sleep(tc.gap)
				}
				time.Sleep(30 * time.Second)

				nodes, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
				noError(t, err)
				for _, node := range nodes.Items {
					destination := node.Spec.PodCIDRs[0]
					a.wantHolders(destination, map[string]string{table: want[destination]})
					same(t, "provider ID", node.Spec.ProviderID, "aws:///us-east-1a/"+want[destination])
					same(t, "taints", node.Spec.Taints, nil)
					same(t, "NetworkUnavailable", node.Status.Conditions[0].Status, v1.ConditionFalse)
				}
				t.Log(len(a.Calls()), "calls:", a.CallCounts())
				if len(a.Calls()) > 100 {
					t.Error("that is more than 100")
				}
			})
		})
	}
}

// vendorsNode is a Node as the vendor's manager leaves it.
func vendorsNode(instance awsserver.Instance, name, destination string) *v1.Node {
	node := newNode(name, "aws:///us-east-1a/"+instance.ID)
	node.Labels = map[string]string{
		v1.LabelInstanceType: "m5.large", v1.LabelInstanceTypeStable: "m5.large", zoneIDLabel: "use1-az1",
		v1.LabelFailureDomainBetaZone: "us-east-1a", v1.LabelTopologyZone: "us-east-1a",
		v1.LabelFailureDomainBetaRegion: "us-east-1", v1.LabelTopologyRegion: "us-east-1",
	}
	node.Spec.PodCIDR, node.Spec.PodCIDRs = destination, []string{destination}
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated", Message: "RouteController created a route"}}
	node.Status.Addresses = []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: instance.PrivateIP},
		{Type: v1.NodeInternalDNS, Address: instance.PrivateDNSName},
		{Type: v1.NodeHostName, Address: instance.PrivateDNSName},
	}
	return node
}

func TestTakingOverFromTheVendorsManagerChangesNothing(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.AllowOnly(vendorPolicy...)
		first, second := a.launchNode(), a.launchNode()
		a.table(owned, awsserver.Route{Destination: podCIDR(1), InstanceID: first.ID}, awsserver.Route{Destination: podCIDR(2), InstanceID: second.ID},
			awsserver.Route{Destination: "10.244.128.0/17", GatewayID: "tgw-1"})
		client := fake.NewCluster(vendorsNode(first, first.PrivateDNSName, podCIDR(1)), vendorsNode(second, second.ID, podCIDR(2))).NewClient()
		a.manage(client)
		time.Sleep(11 * time.Minute)
		same(t, "writes to the cluster", client.RequestCount(fake.Writes()...), 0)
		same(t, "calls that are not reads", len(a.Calls()), len(a.Calls("ec2:DescribeInstances", "ec2:DescribeRouteTables")))
		if len(a.Calls("ec2:DescribeRouteTables")) < 2 {
			t.Error("the controllers never came to look again")
		}
	})
}

func TestARouteThatReachedOnlySomeTablesGoesAfterItsNode(t *testing.T) {
	inBubble(t, awsserver.Options{RouteQuota: 1}, func(t *testing.T, a *account) {
		instance := a.launchNode()
		roomy, full := a.table(owned), a.table(owned, awsserver.Route{Destination: "0.0.0.0/0", GatewayID: "igw-1"})
		client := fake.NewCluster(vendorsNode(instance, instance.PrivateDNSName, cidr))
		a.manage(client)
		time.Sleep(10 * time.Second)
		a.wantHolders(cidr, map[string]string{roomy: instance.ID, full: ""})

		noError(t, client.CoreV1().Nodes().Delete(t.Context(), instance.PrivateDNSName, metav1.DeleteOptions{}))
		time.Sleep(6 * time.Minute)
		a.wantHolders(cidr, map[string]string{roomy: ""})
	})
}

// The vendor's manager sees a route by the instance's ID, and stock controllers
// match it by the Node's name.
func TestStockControllersRecogniseOurRoutes(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node, table := a.launchNode(), a.table(owned)
		a.route(cidr, node)
		same(t, "the target that EC2 was given", a.Calls("ec2:CreateRoute")[0].Params.Get("InstanceId"), node.ID)

		a.restart(aws.Options{ClusterID: cluster})
		stock, _ := upstream.To(a.provider).Routes()
		listed, err := stock.ListRoutes(t.Context(), "kubernetes")
		noError(t, err)
		same(t, "route", fmt.Sprint(listed[0].DestinationCIDR, " ", listed[0].TargetNode), cidr+" "+node.PrivateDNSName)
		noError(t, stock.DeleteRoute(t.Context(), "kubernetes", listed[0]))
		same(t, "routes", a.Server.Routes(table), nil)
	})
}
