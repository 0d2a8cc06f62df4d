// Package manager_test runs examples/cloud-controller-manager against a real
// API server, with the RBAC in deploy/.
package manager_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// The steps share a control plane, and each leaves it as the next needs it.
func TestTheManagerOnTheFakeCloud(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t)
	plane.Deploy(t, "base")
	start := func(t *testing.T, flags ...string) *process.Process {
		return plane.StartDeployedManager(t, nil, append(flags, "--cloud-provider=fake", "--cluster-cidr=10.244.0.0/16")...)
	}
	kubelet, err := fake.StartKubelet(t.Context(), plane.Client, fake.Instance{Name: "a"}.Node("10.244.0.0/24"), fake.KubeletOptions{Uninitialized: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(kubelet.Stop)

	t.Run("node health names the rule that the base lacks", func(t *testing.T) {
		manager := start(t, "--controllers=node-health-controller")
		if manager.Wait(t).Success() || !strings.Contains(manager.Output(), `resources: ["leases"], verbs: ["watch"]`) {
			t.Error("it did not refuse with the missing rule")
		}
	})

	t.Run("a dry run reports, and takes no lock", func(t *testing.T) {
		start(t, "--dry-run", "--leader-elect=true")
		process.Eventually(t, "it has reported the route and the initialization", func() error {
			events, err := plane.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=a"})
			if err != nil {
				return err
			}
			sources := map[string]bool{}
			for _, event := range events.Items {
				sources[event.Source.Component] = strings.HasPrefix(event.Message, "(dry run) ")
			}
			if !sources["route_controller"] || !sources["cloud-node-controller"] {
				return fmt.Errorf("the marked Events are from %v", sources)
			}
			return nil
		})
		if _, err := leader(t, plane); !apierrors.IsNotFound(err) {
			t.Errorf("reading the leader's Lease: got %v, want none to exist", err)
		}
		if served := plane.ServedNodes(t); len(served) > 0 {
			t.Errorf("it changed %v", served)
		}
	})

	t.Run("it leads, works, serves and stops cleanly", func(t *testing.T) {
		port := process.FreePort(t)
		manager := start(t, "--leader-elect=true", fmt.Sprint("--secure-port=", port), "--authorization-always-allow-paths=/healthz,/metrics")
		plane.AwaitServedNodes(t, 1)
		for path, wants := range map[string][]string{
			"/healthz?verbose": {"[+]node-route-controller ok", "[+]cloud-node-controller ok", "[+]cloud-node-lifecycle-controller ok"},
			"/metrics": {
				`ccmkit_cloud_calls_total{operation="CreateRoute",provider="fake",result="success"} 1`,
				"ccmkit_cloud_limiter_rate{", "ccmkit_route_join_to_routable_seconds_count",
				`running_managed_controllers{manager="cloud-controller-manager",name="route"} 1`,
			},
		} {
			for _, want := range wants {
				process.Eventually(t, path+" shows "+want, func() error { return shows(port, path, want) })
			}
		}
		manager.Signal(syscall.SIGTERM)
		if state := manager.Wait(t); !state.Success() {
			t.Errorf("after SIGTERM: %v", state)
		}
		if strings.Contains(manager.Output(), "forbidden") {
			t.Error("deploy/base lacks a rule")
		}
	})
}

func leader(t *testing.T, plane *controlplane.Plane) (string, error) {
	lease, err := plane.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "cloud-controller-manager", metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return *lease.Spec.HolderIdentity, nil
}

func printed(p *process.Process, want string) error {
	if !strings.Contains(p.Output(), want) {
		return fmt.Errorf("it has not printed %s", want)
	}
	return nil
}

func shows(port int, path, want string) error {
	// The manager makes its own certificate.
	client, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		return err
	}
	response, err := client.Get(fmt.Sprintf("https://127.0.0.1:%d%s", port, path))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || !strings.Contains(string(body), want)) {
		err = fmt.Errorf("%s: %.500s", response.Status, body)
	}
	return err
}
