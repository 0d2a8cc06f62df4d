// Package newuser_test does what the manual tells a newcomer to do. Its code and
// that of testdata are the excerpts in docs/guides/library.md, providers.md and switching.md.
package newuser_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

func TestAManagerForAnInventedCloud(t *testing.T) {
	t.Parallel()
	acme := project{t, t.TempDir()}
	acme.run(nil, "go", "mod", "init", "example.com/acme")
	acme.get(publish(t))
	if err := os.CopyFS(acme.dir, os.DirFS("testdata/acme")); err != nil {
		t.Fatal(err)
	}
	if output := acme.goBuild("test", "-v", "-cpu=1", "-vet=off", "./provider"); !strings.Contains(output, "--- PASS: TestConformance") {
		t.Errorf("the conformance suite did not run:\n%s", output)
	}
	acme.goBuild("build", "-o=manager", ".")

	// Each controller has only Kubernetes' built-in role for its ServiceAccount.
	plane := controlplane.Start(t)
	process.Start(t, []string{"ACME_SERVERS=a"}, filepath.Join(acme.dir, "manager"),
		"--kubeconfig="+plane.Kubeconfig, "--use-service-account-credentials", "--secure-port=0",
		"--cloud-provider=acme", "--cluster-cidr=10.244.0.0/16")
	join(t, plane, fake.Instance{Name: "a"}.Node("10.244.0.0/24"))
	if a := plane.AwaitServedNodes(t, 1)[0]; a.Spec.ProviderID != "acme://server-1" || a.Labels[v1.LabelTopologyZone] != "north-1" {
		t.Errorf("a has the provider ID %q and the labels %v", a.Spec.ProviderID, a.Labels)
	}
	serverless := fake.Instance{Name: "b", ProviderID: "acme://server-0"}.Node("10.244.1.0/24")
	if _, err := plane.Client.CoreV1().Nodes().Create(t.Context(), serverless, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	awaitEvents(t, plane, "Synced", "FailedToCreateRoute", "DeletionHeld")
}

// join starts a kubelet whose Node waits to be initialized.
func join(t *testing.T, plane *controlplane.Plane, node *v1.Node) {
	t.Helper()
	kubelet, err := fake.StartKubelet(t.Context(), plane.Client, node, fake.KubeletOptions{Uninitialized: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(kubelet.Stop)
}

func awaitEvents(t *testing.T, plane *controlplane.Plane, reasons ...string) {
	t.Helper()
	process.Eventually(t, "the controllers have reported", func() error {
		events, err := plane.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		missing := sets.New(reasons...)
		for _, event := range events.Items {
			missing.Delete(event.Reason)
		}
		if len(missing) > 0 {
			return fmt.Errorf("no Events with the reasons %v", sets.List(missing))
		}
		return nil
	})
}
