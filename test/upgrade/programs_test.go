//go:build upgrade

package upgrade_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// The release's manual built a provider and a manager for an invented cloud.
func TestTheReleasesOwnManagerRunsOnTodaysLibrary(t *testing.T) {
	t.Parallel()
	module := newModule(t, process.Root(t))
	check(t, os.CopyFS(module, os.DirFS(filepath.Join(released(t), "test/newuser/testdata/acme"))))
	if output := run(t, module, "go", "test", "-mod=mod", "-vet=off", "-v", "./provider"); !strings.Contains(output, "--- PASS: TestConformance") {
		t.Errorf("the conformance suite did not run:\n%s", output)
	}
	manager := build(t, module, ".")

	plane := controlplane.Start(t)
	process.Start(t, []string{"ACME_SERVERS=a"}, manager, "--kubeconfig="+plane.Kubeconfig, "--use-service-account-credentials",
		"--secure-port=0", "--cloud-provider=acme", "--cluster-cidr=10.244.0.0/16")
	kubelet, err := fake.StartKubelet(t.Context(), plane.Client, fake.Instance{Name: "a"}.Node("10.244.0.0/24"),
		fake.KubeletOptions{Uninitialized: true})
	check(t, err)
	t.Cleanup(kubelet.Stop)
	if a := plane.AwaitServedNodes(t, 1)[0]; a.Spec.ProviderID != "acme://server-1" {
		t.Errorf("the Node has the provider ID %q", a.Spec.ProviderID)
	}
}

func TestTheReleasesExamplesPrintWhatTheyDid(t *testing.T) {
	t.Parallel()
	old, module := released(t), newModule(t, process.Root(t))
	// The others need files that a user could not import.
	packages := []string{"ccm", "cloudnode", "cloudprovider", "cloudprovider/providertest", "cloudprovider/upstream", "fake", "nodelifecycle", "routes", "teardown"}
	for _, name := range packages {
		example, err := os.ReadFile(filepath.Join(old, name, "example_test.go"))
		check(t, err)
		check(t, os.MkdirAll(filepath.Join(module, name), 0o700))
		check(t, os.WriteFile(filepath.Join(module, name, "example_test.go"), example, 0o600))
	}
	output := run(t, module, "go", "test", "-mod=mod", "-vet=off", "-v", "./...")
	if passed := strings.Count(output, "--- PASS: Example"); passed < len(packages) {
		t.Errorf("only %d Examples ran:\n%s", passed, output)
	}
}
