// Package vendors runs providers that ccmkit did not write, with and without the
// one line, against a real API server.
package vendors

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/moto"
	"github.com/ccmkit/ccmkit/test/process"
)

// Mode says whose controllers the manager in awsmanager runs.
type Mode string

// The modes of the manager.
const (
	Stock  Mode = "stock"
	CCMKit Mode = "ccmkit"
	// Balancing is CCMKit with its service controller.
	Balancing Mode = "balancing"
)

// AWS is a cluster on moto, for AWS's own provider.
type AWS struct {
	Plane *controlplane.Plane
	Moto  *moto.Server
	Cloud *clouds.AWS

	config string
	joined int
}

// StartAWS returns a cluster that has no Nodes and no manager yet.
func StartAWS(t testing.TB) *AWS {
	t.Helper()
	manager(t) // The servers should not wait for the compiler.
	c := &AWS{Plane: controlplane.Start(t), Moto: moto.Start(t), config: filepath.Join(t.TempDir(), "cloud.conf")}
	c.Cloud = clouds.NewAWS(t, c.Moto)
	if err := os.WriteFile(c.config, []byte(c.Cloud.VendorConfig()), 0o600); err != nil {
		t.Fatal(err)
	}
	return c
}

func manager(t testing.TB) string { return process.Build(t, "vendors/awsmanager") }

// StartManager runs the manager without leader election, so stop the last one first.
// Each controller has only Kubernetes' built-in role for its ServiceAccount.
func (c *AWS) StartManager(t testing.TB, mode Mode, flags ...string) *process.Process {
	t.Helper()
	return process.Start(t, append(c.Moto.Env(), "SWITCH="+string(mode)), manager(t), append([]string{
		"--kubeconfig=" + c.Plane.Kubeconfig, "--use-service-account-credentials", "--leader-elect=false", "--secure-port=0",
		"--cloud-provider=aws", "--cloud-config=" + c.config, "--cluster-cidr=10.244.0.0/16",
	}, flags...)...)
}

// Join launches a machine, and registers a Ready Node that waits to be initialized.
// It has no kubelet, so only a manager or the test ever changes it.
func (c *AWS) Join(t testing.TB) (machine clouds.Machine, podCIDR string) {
	t.Helper()
	machine, podCIDR = c.Cloud.Launch(t, 1)[0], fmt.Sprintf("10.244.%d.0/24", c.joined)
	c.joined++
	_, err := c.Plane.Client.CoreV1().Nodes().Create(t.Context(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: machine.NodeName},
		Spec: v1.NodeSpec{
			PodCIDR: podCIDR, PodCIDRs: []string{podCIDR},
			Taints: []v1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}},
		},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return machine, podCIDR
}

// CloudWrites counts the managers' calls so far that can change something, by action.
func (c *AWS) CloudWrites() map[string]int {
	writes := map[string]int{}
	for action, n := range c.Moto.Calls() {
		if !strings.HasPrefix(action, "Describe") {
			writes[action] = n
		}
	}
	return writes
}
