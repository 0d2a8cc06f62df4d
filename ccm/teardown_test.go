package ccm_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	k8scloud "k8s.io/cloud-provider"
	k8sfake "k8s.io/cloud-provider/fake"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

func ExampleNewTeardownCommand() {
	// A provider's package does this when it is imported.
	if !k8scloud.IsCloudProvider("acme") {
		k8scloud.RegisterCloudProvider("acme", func(io.Reader) (k8scloud.Interface, error) {
			cloud := fake.NewCloud(fake.CloudOptions{})
			cloud.AddResources(fake.Resource{Type: "network", ID: "net-1", Cluster: "prod"})
			return upstream.To(cloud), nil
		})
	}

	manager := &cobra.Command{Use: "acme-cloud-controller-manager"}
	manager.AddCommand(ccm.NewTeardownCommand(ccm.Options{}))
	manager.SetArgs([]string{"teardown", "--cloud-provider=acme", "--cluster-name=prod"})
	if err := manager.Execute(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// Cluster prod on acme, account fake-account, region region-1
	//
	// To delete (1):
	//   ORDER  TYPE     ID     NAME  WHY
	//   1      network  net-1  -     marked as owned by prod
	//
	// Nothing was deleted. Add --yes to carry out this plan.
}

var (
	teardownCloud *fake.Cloud
	// Upstream's registry takes each name only once in a process.
	registerForTeardown = sync.OnceFunc(func() {
		k8scloud.RegisterCloudProvider("with-resources", func(io.Reader) (k8scloud.Interface, error) { return upstream.To(teardownCloud), nil })
		k8scloud.RegisterCloudProvider("without-resources", func(io.Reader) (k8scloud.Interface, error) { return &k8sfake.Cloud{}, nil })
	})
)

func TestTheTeardownCommandWorksInAVendorsManager(t *testing.T) {
	registerForTeardown()
	for _, tc := range []struct {
		args, says   string
		status, left int
	}{
		{"--cloud-provider=with-resources --yes", "Deleted 1", 0, 0},
		{"--help", "--delete-leftovers", 0, 1},
		{"--cloud-provider=with-resources --yes --cluster-cidr=10.244.0.0/1", "host bits", 2, 1},
		{"--force", "unknown flag", 2, 1},
		{"--cloud-provider=with-resources --yes --cloud-config=missing", "read --cloud-config", 1, 1},
		{"--cloud-provider=without-resources", "lacks the Resources capability", 1, 1},
		{"--cloud-provider=none", `no cloud provider "none"`, 2, 1},
	} {
		teardownCloud = fake.NewCloud(fake.CloudOptions{})
		teardownCloud.AddResources(fake.Resource{Type: "network", ID: "net-1", Cluster: "prod"})
		var out strings.Builder
		manager := &cobra.Command{Use: "manager"}
		manager.SetHelpFunc(func(*cobra.Command, []string) { fmt.Fprint(&out, "the manager's flags") })
		manager.AddCommand(ccm.NewTeardownCommand(ccm.Options{}))
		manager.SetOut(&out)
		manager.SetErr(&out)
		manager.SetArgs(strings.Fields("teardown --cluster-name=prod " + tc.args))
		status := 0
		var exit interface{ ExitCode() int }
		if errors.As(manager.ExecuteContext(t.Context()), &exit) {
			status = exit.ExitCode()
		}
		if left := len(teardownCloud.Resources()); status != tc.status || left != tc.left || !strings.Contains(out.String(), tc.says) {
			t.Errorf("%s exits with %d, leaves %d and prints:\n%s", tc.args, status, left, &out)
		}
	}
}
