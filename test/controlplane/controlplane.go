// Package controlplane runs real etcd, kube-apiserver and
// kube-controller-manager on loopback, for the length of one test.
package controlplane

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ccmkit/ccmkit/test/process"
)

// Plane is a running control plane, with RBAC on and no kubelets.
type Plane struct {
	// Config and Client are an administrator's, with no rate limit.
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of an administrator's kubeconfig.
	Kubeconfig string
	// Manager, if set, is the program that StartManager runs in place of the example.
	Manager string

	servers *envtest.ControlPlane
}

// setLogger keeps controller-runtime from complaining, with a stack. Its SetLogger
// is not safe for parallel tests.
var setLogger = sync.OnceFunc(func() { log.SetLogger(klog.Background()) })

// Start returns a control plane that is ready. Admission gives each new Node the
// not-ready taint, which only a node lifecycle controller removes.
func Start(t testing.TB) *Plane {
	t.Helper()
	setLogger()
	servers := &envtest.ControlPlane{
		Etcd:      &envtest.Etcd{Path: process.Tool(t, "etcd"), StartTimeout: process.Patience},
		APIServer: &envtest.APIServer{Path: process.Tool(t, "kube-apiserver"), StartTimeout: process.Patience},
	}
	servers.APIServer.Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		Set("enable-priority-and-fairness", "false").
		Set("shutdown-send-retry-after", "true") // Or open watches hold up the stop for a minute.
	if err := servers.Start(); err != nil {
		t.Fatalf("start the control plane: %v", err)
	}
	t.Cleanup(func() {
		if err := servers.Stop(); err != nil {
			t.Logf("stop the control plane: %v", err)
		}
	})

	p := &Plane{servers: servers}
	p.Config, p.Kubeconfig = p.User(t, "admin", "system:masters")
	p.Config.QPS = -1
	p.Config.ContentType = runtime.ContentTypeProtobuf
	p.Client = kubernetes.NewForConfigOrDie(p.Config)
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, v1.NamespaceNodeLease} {
		namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := p.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			t.Fatal(err)
		}
	}
	return p
}

// User returns credentials for a user, and the path of a kubeconfig with them.
func (p *Plane) User(t testing.TB, name string, groups ...string) (config *rest.Config, kubeconfig string) {
	t.Helper()
	user, err := p.servers.AddUser(envtest.User{Name: name, Groups: groups}, &rest.Config{})
	if err != nil {
		t.Fatal(err)
	}
	data, err := user.KubeConfig()
	if err != nil {
		t.Fatal(err)
	}
	kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return user.Config(), kubeconfig
}

// StartScheduler runs kube-scheduler.
func (p *Plane) StartScheduler(t testing.TB) *process.Process {
	t.Helper()
	return process.Start(t, nil, process.Tool(t, "kube-scheduler"),
		"--kubeconfig="+p.Kubeconfig, "--leader-elect=false", "--secure-port=0")
}

// StartKubeControllerManager runs kube-controller-manager with further flags,
// among which --controllers should be.
func (p *Plane) StartKubeControllerManager(t testing.TB, flags ...string) *process.Process {
	t.Helper()
	return process.Start(t, nil, process.Tool(t, "kube-controller-manager"), append([]string{
		"--kubeconfig=" + p.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--flex-volume-plugin-dir=" + t.TempDir(),
	}, flags...)...)
}
