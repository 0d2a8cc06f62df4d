package newuser_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// This follows docs/guides/switching.md with testdata/nimbus, whose provider has
// only upstream's interfaces.
func TestSwitchingAManagerWithAnUpstreamProvider(t *testing.T) {
	t.Parallel()
	vendor := switchedProject(t)
	checkAdvice(t, vendor, vendor.goBuild("test", "-v", "-cpu=1", "-vet=off", "./provider"))
	vendor.goBuild("build", "-o=manager", ".")
	for _, name := range []string{"api", "apimachinery", "client-go", "cloud-provider", "component-base"} {
		if version := vendor.run(nil, "go", "list", "-m", "-f={{.Version}}", "k8s.io/"+name); version != vendorVersion {
			t.Errorf("k8s.io/%s went from %s to %s", name, vendorVersion, version)
		}
	}

	n := startNimbus(t, filepath.Join(vendor.dir, "manager"))
	help := n.inspect(0, "--help")
	if !strings.Contains(help, "--route-quota") || strings.Contains(help, "--leader-elect") {
		t.Errorf("inspect does not have a help of its own:\n%s", help)
	}
	before := n.state()
	if report := n.inspect(1); !strings.Contains(report, "Initialize") || !strings.Contains(report, "CreateRoute") {
		t.Errorf("inspect does not say what is to be done:\n%s", report)
	}

	dryRun := n.startManager("--dry-run")
	n.awaitDryRunEvents("Synced new", "WouldCreateRoute old", "EnsuringLoadBalancer web")
	// Each controller has decided, and once the process is gone no write can follow.
	dryRun.Signal(syscall.SIGTERM)
	dryRun.Wait(t)
	if diff := cmp.Diff(before, n.state()); diff != "" {
		t.Fatalf("inspect or the dry run made a change:\n%s", diff)
	}

	n.startManager()
	n.checkNodesAreServed()
	n.checkServiceIsServed()
	// With no kubelets, the Nodes would soon count as silent.
	n.inspect(0, "--node-startup-grace-period=1h", "--node-monitor-grace-period=1h")
	n.checkBalancerGoesWithService()
}

// vendorVersion is the library's own, so that Kubernetes is not compiled again.
const vendorVersion = "v0.36.0"

// switchedProject returns testdata/nimbus as a module that had k8s.io before it
// had ccmkit. It uses the checkout, which is compiled already, and not a download.
func switchedProject(t *testing.T) project {
	t.Helper()
	vendor, root := project{t, t.TempDir()}, process.Root(t)
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	if err := errors.Join(err, os.WriteFile(filepath.Join(vendor.dir, "go.sum"), sums, 0o600)); err != nil {
		t.Fatal(err)
	}
	vendor.run(nil, "go", "mod", "init", "example.com/nimbus")
	vendor.run(nil, "go", "mod", "edit", "-require=k8s.io/cloud-provider@"+vendorVersion,
		"-require="+module+"@v0.0.0", "-replace="+module+"="+root)
	if err := os.CopyFS(vendor.dir, os.DirFS("testdata/nimbus")); err != nil {
		t.Fatal(err)
	}
	return vendor
}

// checkAdvice checks that the manager is built with the options that the suite printed.
func checkAdvice(t *testing.T, vendor project, report string) {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(vendor.dir, "main.go"))
	if err != nil {
		t.Fatal(err)
	}
	report, _, passed := strings.Cut(report, "--- PASS: TestConformance")
	start := strings.LastIndex(report, "ccm.Options{")
	if !passed || start < 0 {
		t.Fatalf("the conformance suite printed no options:\n%s", report)
	}
	if !strings.Contains(tokens(string(source)), tokens(report[start:])) {
		t.Errorf("main.go does not have the options of this report:\n%s", report)
	}
}

// tokens returns Go code without its comments and spaces.
func tokens(code string) string {
	var words []string
	for line := range strings.Lines(code) {
		line, _, _ = strings.Cut(line, "// ")
		words = append(words, strings.Fields(line)...)
	}
	return strings.Join(words, "")
}

// nimbus is a cluster on the invented cloud.
type nimbus struct {
	t       *testing.T
	plane   *controlplane.Plane
	manager string
	// flags are those that the manager and inspect share.
	flags       []string
	accountFile string
}

// startNimbus returns a cluster with work for each controller: the Node "new" is
// not initialized, "old" has no route, and the Service "web" has no balancer.
func startNimbus(t *testing.T, manager string) nimbus {
	t.Helper()
	plane, dir := controlplane.Start(t), t.TempDir()
	accountFile, config := filepath.Join(dir, "account.json"), filepath.Join(dir, "nimbus.conf")
	const servers = `{"Servers": {"old": {"Address": "10.0.0.1"}, "new": {"Address": "10.0.0.2"}}}`

	// No kubelet runs, so any change to a Node is the manager's.
	oldNode := fake.Instance{Name: "old", ProviderID: "nb://old"}.Node("10.244.0.0/24")
	newNode := fake.Instance{Name: "new"}.Node("10.244.1.0/24")
	newNode.Spec.Taints = []v1.Taint{
		{Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule},
	}
	web := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}
	core := plane.Client.CoreV1()
	_, err1 := core.Nodes().Create(t.Context(), oldNode, metav1.CreateOptions{})
	_, err2 := core.Nodes().Create(t.Context(), newNode, metav1.CreateOptions{})
	_, err3 := core.Services("default").Create(t.Context(), web, metav1.CreateOptions{})
	err4, err5 := os.WriteFile(accountFile, []byte(servers), 0o600), os.WriteFile(config, []byte(accountFile), 0o600)
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		t.Fatal(err)
	}
	return nimbus{t: t, plane: plane, manager: manager, accountFile: accountFile, flags: []string{
		"--kubeconfig=" + plane.Kubeconfig, "--cloud-provider=nimbus", "--cloud-config=" + config,
		"--cluster-name=prod", "--cluster-cidr=10.244.0.0/16",
	}}
}

// startManager gives each controller only Kubernetes' built-in role for its ServiceAccount.
func (n nimbus) startManager(flags ...string) *process.Process {
	n.t.Helper()
	flags = slices.Concat(n.flags, flags, []string{"--use-service-account-credentials", "--secure-port=0"})
	return process.Start(n.t, nil, n.manager, flags...)
}

// inspect checks the subcommand's exit status, and returns what it printed.
func (n nimbus) inspect(want int, flags ...string) string {
	n.t.Helper()
	inspect := process.Start(n.t, nil, n.manager, slices.Concat([]string{"inspect"}, n.flags, flags)...)
	if got := inspect.Wait(n.t).ExitCode(); got != want {
		n.t.Fatalf("inspect exited with %d, want %d", got, want)
	}
	return inspect.Output()
}

// state is all that a dry run must leave alone.
type state struct {
	Nodes   []v1.Node
	Service *v1.Service
	Cloud   account
}

// account reads the file of an sdk.Account.
type account struct {
	Servers   map[string]any
	Routes    map[string]string
	Balancers map[string]any
}

func (n nimbus) state() state {
	n.t.Helper()
	nodes, err1 := n.plane.Client.CoreV1().Nodes().List(n.t.Context(), metav1.ListOptions{})
	service, err2 := n.service()
	if err := errors.Join(err1, err2); err != nil {
		n.t.Fatal(err)
	}
	return state{Nodes: nodes.Items, Service: service, Cloud: n.cloud()}
}

func (n nimbus) service() (*v1.Service, error) {
	return n.plane.Client.CoreV1().Services("default").Get(n.t.Context(), "web", metav1.GetOptions{})
}

func (n nimbus) cloud() (cloud account) {
	n.t.Helper()
	data, err := os.ReadFile(n.accountFile)
	if err := errors.Join(err, json.Unmarshal(data, &cloud)); err != nil {
		n.t.Fatal(err)
	}
	return cloud
}

// awaitDryRunEvents takes each Event as its reason and its object's name.
func (n nimbus) awaitDryRunEvents(want ...string) {
	n.t.Helper()
	process.Eventually(n.t, "the dry run has reported", func() error {
		events, err := n.plane.Client.CoreV1().Events("").List(n.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		got := sets.New[string]()
		for _, event := range events.Items {
			if strings.HasPrefix(event.Message, "(dry run)") {
				got.Insert(event.Reason + " " + event.InvolvedObject.Name)
			}
		}
		if !got.HasAll(want...) {
			return fmt.Errorf("its Events are %q, want %q", sets.List(got), want)
		}
		return nil
	})
}

func (n nimbus) checkNodesAreServed() {
	n.t.Helper()
	for _, node := range n.plane.AwaitServedNodes(n.t, 2) {
		if node.Spec.ProviderID != "nb://"+node.Name {
			n.t.Errorf("%s has the provider ID %q", node.Name, node.Spec.ProviderID)
		}
	}
	want := map[string]string{"10.244.0.0/24": "old", "10.244.1.0/24": "new"}
	if diff := cmp.Diff(want, n.cloud().Routes); diff != "" {
		n.t.Errorf("the cloud's routes differ:\n%s", diff)
	}
}

func (n nimbus) checkServiceIsServed() {
	n.t.Helper()
	process.Eventually(n.t, "the Service has its address", func() error {
		service, err := n.service()
		if err != nil {
			return err
		}
		// Stock's controller would not set the condition.
		ready := meta.IsStatusConditionTrue(service.Status.Conditions, "LoadBalancerReady")
		ingress := service.Status.LoadBalancer.Ingress
		if !ready || len(ingress) != 1 || ingress[0].IP != "203.0.113.1" {
			return fmt.Errorf("its status is %+v", service.Status)
		}
		return nil
	})
	if balancers := n.cloud().Balancers; len(balancers) != 1 {
		n.t.Errorf("the cloud has the balancers %v, want one", balancers)
	}
}

func (n nimbus) checkBalancerGoesWithService() {
	n.t.Helper()
	services := n.plane.Client.CoreV1().Services("default")
	if err := services.Delete(n.t.Context(), "web", metav1.DeleteOptions{}); err != nil {
		n.t.Fatal(err)
	}
	process.Eventually(n.t, "the Service has gone", func() error {
		if _, err := n.service(); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
	if balancers := n.cloud().Balancers; len(balancers) > 0 {
		n.t.Errorf("the cloud still has the balancers %v", balancers)
	}
}
