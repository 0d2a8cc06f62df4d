package vendors_test

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	k8scloud "k8s.io/cloud-provider"
	_ "k8s.io/cloud-provider-aws/pkg/providers/v1" // registers the provider "aws"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

// The emulator can throttle and hibernate, which moto cannot.
func TestTheConformanceSuiteOnAWSsOwnProvider(t *testing.T) {
	server := awsserver.Start(awsserver.Options{})
	t.Cleanup(server.Close)
	vpc, owned := server.AddVPC(awsserver.VPC{}).ID, awsserver.Owned("prod")
	subnet := server.AddSubnet(awsserver.Subnet{VPCID: vpc})
	server.AddRouteTable(awsserver.RouteTable{VPCID: vpc, Tags: owned})
	cloud := openAWS(t, server,
		fmt.Sprintf("[Global]\nRegion = %s\nVPC = %s\nSubnetID = %s\nKubernetesClusterID = prod\n",
			awsserver.Region, vpc, subnet))
	t.Parallel()

	// The provider lists a route only if its informer has the target's Node.
	factory := informers.NewSharedInformerFactory(fake.NewCluster(), 0)
	cloud.(k8scloud.InformerUser).SetInformers(factory)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	nodes := factory.Core().V1().Nodes().Informer().GetStore()

	moveTo := func(state awsserver.InstanceState) func(context.Context, *v1.Node) error {
		return func(_ context.Context, node *v1.Node) error {
			server.SetState(path.Base(node.Spec.ProviderID), state)
			return nil
		}
	}
	codes := map[error]string{
		cloudprovider.ErrThrottled: awsserver.Throttled, cloudprovider.ErrDenied: awsserver.Denied,
		nil: awsserver.Internal,
	}
	var report strings.Builder
	err := providertest.Check(t.Context(), upstream.From(cloud, upstream.Options{TrustShutdown: true}),
		providertest.Harness{
			Launch: func(context.Context) (*v1.Node, error) {
				instance := server.AddInstance(awsserver.Instance{SubnetID: subnet, Tags: owned})
				node := fake.Instance{Name: instance.PrivateDNSName, ProviderID: instance.ProviderID()}.Node()
				return node, nodes.Add(node)
			},
			Terminate: moveTo(awsserver.Terminated),
			Stop:      moveTo(awsserver.Stopped),
			Start:     moveTo(awsserver.Running),
			BeginStop: moveTo(awsserver.Stopping),
			Suspend: func(_ context.Context, node *v1.Node) error {
				server.Hibernate(path.Base(node.Spec.ProviderID))
				return nil
			},
			Refuse:          func(kind error) func() { return server.Inject(awsserver.Fault{Code: codes[kind]}) },
			Hang:            func() func() { return server.Inject(awsserver.Fault{Hang: true}) },
			CountRequests:   server.CallCounts,
			ClusterName:     "prod",
			Patience:        time.Second,
			ErrorsLackKinds: true,
			Report:          io.MultiWriter(&report, t.Output()),
		})
	if err == nil {
		t.Error("the suite found no breach")
	}
	for _, want := range []string{
		"ok    a route is listed until it is deleted\n",
		"ok    a terminated machine is gone\n",
		"ok    a start shows in time\n",
		"FAIL  a suspended machine may resume\n",
		"FAIL  a refused call is not repeated\n",
		"  on throttling, ",
		"// Leave Upstream.TrustShutdown off: InstanceShutdown is true for a machine that is suspended.\n",
	} {
		if !strings.Contains(report.String(), want) {
			t.Errorf("the report lacks %q", want)
		}
	}
}

// openAWS sets the environment in a subtest, so that its caller may then run in parallel.
// The SDK reads the environment only here.
func openAWS(t *testing.T, server *awsserver.Server, config string) (cloud k8scloud.Interface) {
	opened := t.Run("open", func(t *testing.T) {
		for _, variable := range server.Env() {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
		}
		var err error
		if cloud, err = k8scloud.GetCloudProvider("aws", strings.NewReader(config)); err != nil {
			t.Fatal(err)
		}
	})
	if !opened {
		t.FailNow()
	}
	return cloud
}
