package aws_test

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

const cluster = "prod"

var (
	owned       = awsserver.Owned(cluster)
	clusterCIDR = netip.MustParsePrefix("10.244.0.0/16")
)

// TestMain keeps the SDK from the developer's settings and from the metadata
// service.
func TestMain(m *testing.M) {
	utilruntime.ErrorHandlers = nil
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull} {
		_ = os.Setenv(name, value)
	}
	os.Exit(m.Run())
}

// account is a server with one VPC and subnet, and a provider for it.
type account struct {
	*awsserver.Server
	cloudprovider.Capabilities
	t        *testing.T
	config   *sdk.Config
	provider *aws.Provider
	vpc      awsserver.VPC
	subnet   string
}

func configFor(server *awsserver.Server) *sdk.Config {
	return &sdk.Config{Region: awsserver.Region, BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
}

// onSocket returns an account that the SDK reaches over loopback.
func onSocket(t *testing.T, opts awsserver.Options) *account {
	server := awsserver.Start(opts)
	t.Cleanup(server.Close)
	a := &account{Server: server, t: t, config: configFor(server), vpc: server.AddVPC(awsserver.VPC{})}
	a.subnet = a.AddSubnet(awsserver.Subnet{VPCID: a.vpc.ID})
	a.restart(aws.Options{ClusterID: cluster})
	return a
}

// inBubble runs a test in virtual time, where the number of calls that batching
// saves does not depend on the machine's load.
func inBubble(t *testing.T, opts awsserver.Options, test func(*testing.T, *account)) {
	a := onSocket(t, opts)
	synctest.Test(t, func(t *testing.T) {
		a.t, a.config.HTTPClient = t, a.Server
		a.restart(aws.Options{ClusterID: cluster})
		test(t, a)
	})
}

// restart replaces the provider with one that remembers nothing.
func (a *account) restart(opts aws.Options) {
	a.t.Helper()
	if opts.Config == nil && opts.EC2 == nil {
		opts.Config = a.config
	}
	provider, err := aws.New(a.t.Context(), opts)
	noError(a.t, err)
	a.provider, a.Capabilities = provider, provider.Capabilities()
}

// launch defaults to the account's subnet and the cluster's tag.
func (a *account) launch(i awsserver.Instance) awsserver.Instance {
	if i.SubnetID == "" {
		i.SubnetID = a.subnet
	}
	if i.Tags == nil {
		i.Tags = owned
	}
	return a.AddInstance(i)
}

func (a *account) launchNode() awsserver.Instance { return a.launch(awsserver.Instance{}) }

func (a *account) table(tags awsserver.Tags, routes ...awsserver.Route) string {
	return a.AddRouteTable(awsserver.RouteTable{VPCID: a.vpc.ID, Tags: tags, Routes: routes})
}

func (a *account) wantCalls(want map[string]int) {
	a.t.Helper()
	same(a.t, "calls", a.CallCounts(), want)
	a.ResetCalls()
}

func nodeOf(i awsserver.Instance) *v1.Node { return newNode(i.PrivateDNSName, i.ProviderID()) }

func newNode(name, providerID string) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: providerID}}
}

func podCIDR(i int) string { return fmt.Sprintf("10.244.%d.0/24", i) }

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// wantError checks an error's kind, which may be none, and its words.
func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one of kind %v with %q", kind, words)
	}
	if got := cloudprovider.KindOf(err); got != kind { //nolint:errorlint // Kinds are sentinels.
		t.Errorf("%q has the kind %v, want %v", err, got, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}
