// Package inspect_test runs the built inspect command against a real API server
// and emulated clouds, with no more rights than the manual asks for.
package inspect_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// rig is the binary, aimed at cluster prod.
type rig struct {
	*testing.T
	plane *controlplane.Plane
	path  string
	// kubeconfig's current context has the manual's rules, and its context "short" lacks one.
	kubeconfig string
	env, args  []string
}

// The steps share a control plane, and each removes its Nodes.
func TestInspect(t *testing.T) {
	r := rig{T: t, plane: controlplane.Start(t), path: process.Example(t, "inspect"), kubeconfig: filepath.Join(t.TempDir(), "config")}
	config := clientcmdapi.NewConfig()
	r.addContext(config, "short", "nodes", "volumeattachments.storage.k8s.io")
	r.addContext(config, "reader", "nodes", "leases.coordination.k8s.io", "volumeattachments.storage.k8s.io", "pods", "persistentvolumeclaims", "persistentvolumes")
	r.must(clientcmd.WriteToFile(*config, r.kubeconfig))

	for _, step := range []struct {
		name string
		test func(rig)
	}{{"aws", testAWS}, {"gce", testGCE}, {"clocks", testClocks}, {"RBAC and volumes", testRBACAndVolumes}} {
		t.Run(step.name, func(t *testing.T) {
			r := r
			r.T = t
			defer func() {
				r.must(r.plane.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
			}()
			step.test(r)
		})
	}
}

// addContext adds a user who may list some resources, and makes its context current.
func (r rig) addContext(config *clientcmdapi.Config, name string, resources ...string) {
	meta, rbac := metav1.ObjectMeta{Name: name}, r.plane.Client.RbacV1()
	role := &rbacv1.ClusterRole{ObjectMeta: meta}
	for _, qualified := range resources {
		plural, group, _ := strings.Cut(qualified, ".")
		role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{plural}, Verbs: []string{"list"}})
	}
	_, roleErr := rbac.ClusterRoles().Create(r.Context(), role, metav1.CreateOptions{})
	_, bindingErr := rbac.ClusterRoleBindings().Create(r.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: name}},
	}, metav1.CreateOptions{})
	r.must(errors.Join(roleErr, bindingErr))

	user, _ := r.plane.User(r, name)
	config.Clusters[name] = &clientcmdapi.Cluster{Server: user.Host, CertificateAuthorityData: user.CAData}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: user.CertData, ClientKeyData: user.KeyData}
	config.Contexts[name], config.CurrentContext = &clientcmdapi.Context{Cluster: name, AuthInfo: name}, name
	process.Eventually(r, "the binding is in force", func() error {
		_, err := kubernetes.NewForConfigOrDie(user).CoreV1().Nodes().List(r.Context(), metav1.ListOptions{})
		return err
	})
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) on(provider string, env ...string) rig {
	// The long periods keep a slow machine from silencing a Node.
	r.env, r.args = env, []string{"--cloud-provider=" + provider, "--cluster-name=prod", "--node-monitor-grace-period=30m", "--node-ask-cloud-after=30m"}
	return r
}

// run checks the exit status, and returns the two outputs.
func (r rig) run(status int, args ...string) (stdout, stderr string) {
	r.Helper()
	var out, errOut strings.Builder
	cmd := process.Command(r, append([]string{"KUBECONFIG=" + r.kubeconfig}, r.env...), r.path, slices.Concat(r.args, args)...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status || strings.Contains(errOut.String(), "DATA RACE") || (errOut.Len() > 0) != (status == 2) {
		r.Fatalf("%v ended with %v, want status %d:\n%s%s", args, err, status, &out, &errOut)
	}
	r.Logf("%v printed:\n%s%s", args, &out, &errOut)
	return out.String(), errOut.String()
}

// want checks that the output has each part, whatever the spaces between its words.
func (r rig) want(status int, args string, parts ...string) {
	r.Helper()
	stdout, stderr := r.run(status, strings.Fields(args)...)
	printed := stdout + stderr
	if strings.ContainsFunc(printed, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }) {
		r.Errorf("%s printed %q", args, printed)
	}
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(printed), " "), part) {
			r.Errorf("%s did not print %q", args, part)
		}
	}
}

// join adds a Ready Node that is known to be routable.
func (r rig) join(name, providerID string, podCIDRs ...string) *fake.Kubelet {
	node := fake.Instance{Name: name, ProviderID: providerID}.Node(podCIDRs...)
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse}}
	kubelet, err := fake.StartKubelet(r.Context(), r.plane.Client, node, fake.KubeletOptions{})
	r.must(err)
	r.Cleanup(kubelet.Stop)
	return kubelet
}

// addSilent adds a Node with no Lease, whose last heartbeat was an hour ago.
func (r rig) addSilent(name, providerID string, ready v1.ConditionStatus) {
	node := fake.Instance{Name: name, ProviderID: providerID}.Node()
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: ready, LastHeartbeatTime: metav1.NewTime(time.Now().Add(-time.Hour))}}
	_, err := r.plane.Client.CoreV1().Nodes().Create(r.Context(), node, metav1.CreateOptions{})
	r.must(err)
}

func testClocks(r rig) {
	r = r.on("fake")
	kubelet := r.join("behind", "fake:///behind")
	kubelet.SetClockSkew(-2 * time.Hour)
	kubelet.SetReady(false)
	process.Eventually(r, "the kubelet has posted with its slow clock", func() error {
		node, err := r.plane.Client.CoreV1().Nodes().Get(r.Context(), "behind", metav1.GetOptions{})
		if err == nil && nodes.Readiness(node) != v1.ConditionFalse {
			err = errors.New("it is still Ready")
		}
		return err
	})
	r.addSilent("silent", "fake:///silent", v1.ConditionTrue)

	stdout, _ := r.run(1, "-o", "json")
	var report struct {
		Nodes []struct {
			Name                string
			HeartbeatAgeSeconds int
			Differs             bool
		}
	}
	r.must(json.Unmarshal([]byte(stdout), &report))
	var got []string
	for _, n := range report.Nodes {
		got = append(got, fmt.Sprint(n.Name, " ", n.HeartbeatAgeSeconds > 1800, " ", n.Differs))
	}
	if !slices.Equal(got, []string{"behind false false", "silent true true"}) {
		r.Errorf("whether each Node is long silent, and differs: %q", got)
	}
}

func testRBACAndVolumes(r rig) {
	r = r.on("fake")
	r.join("holder", "fake:///holder")
	r.join("waiter", "fake:///waiter")
	r.want(0, "", "Cluster prod (context reader) and fake agree on 2 Nodes.")
	r.want(2, "--context=short", `missing RBAC rule {apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["list"]}`, `User "short"`)

	r.plane.AddHeldVolume(r, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: storagev1.VolumeAttachmentSpec{Attacher: "disks", NodeName: "holder"},
		Status: storagev1.VolumeAttachmentStatus{Attached: true, AttachError: &storagev1.VolumeError{Time: metav1.Now(), Message: "bad \x1b[2J\u009b\n news"}},
	}, "disk-1", "holder", "waiter")
	before := r.versions()
	r.want(1, "", "default/data-waiter waiter data holder PodRunning default/data-holder", "data holder data Attach", `bad \x1b[2J\u009b news`)
	// An administrator could write, and still nothing changes.
	r.want(1, "waiter --kubeconfig="+r.plane.Kubeconfig, "Name: waiter", "use the Recreate strategy")
	if after := r.versions(); after != before {
		r.Errorf("the objects were %s and are %s", before, after)
	}
}

// versions sums up the Nodes and the Events, which are what the controllers write.
func (r rig) versions() (summary string) {
	nodeList, nodesErr := r.plane.Client.CoreV1().Nodes().List(r.Context(), metav1.ListOptions{})
	events, eventsErr := r.plane.Client.CoreV1().Events("").List(r.Context(), metav1.ListOptions{})
	r.must(errors.Join(nodesErr, eventsErr))
	for _, node := range nodeList.Items {
		summary += node.Name + "@" + node.ResourceVersion + " "
	}
	return fmt.Sprint(summary, "and ", len(events.Items), " Events")
}
