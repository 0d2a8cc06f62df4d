// Package failover_test moves disks between Nodes, with the example manager beside
// a real kube-controller-manager. Both run at their default timings.
package failover_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

const (
	driver    = "disks.csi.example.com"
	namespace = metav1.NamespaceDefault
)

// cluster is a control plane with workloads that have nothing to do with each other.
type cluster struct {
	*controlplane.Plane
	*history
	cloud     clouds.Cloud
	workloads []*workload
}

// workload is a disk, the Node that is to hold it first, and the one that is next.
type workload struct {
	*cluster
	name, disk   string
	holder, heir node
}

// node stands in for a kubelet. It has one Pod at most, which is named like it.
type node struct {
	clouds.Machine
	kubelet *fake.Kubelet
	// registered is when its heartbeats began.
	registered time.Time
}

func (n node) step(c change) step { return step{n.NodeName, c} }
func (n node) pod() string        { return "db-" + strings.ReplaceAll(n.NodeName, ".", "-") }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCluster returns a cluster with n workloads, whose heartbeats are gap apart.
// Its manager gets the further flags.
func newCluster(t testing.TB, cloud clouds.Cloud, n int, gap time.Duration, flags ...string) *cluster {
	t.Helper()
	plane := controlplane.Start(t)
	c := &cluster{Plane: plane, history: record(t, plane.Client), cloud: cloud}
	_, err := c.Client.StorageV1().CSIDrivers().Create(t.Context(), &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: driver}}, metav1.CreateOptions{})
	check(t, err)
	machines := cloud.Launch(t, 2*n)
	start := time.Now()
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		w := &workload{cluster: c, name: fmt.Sprint("data-", i), holder: c.register(t, machines[2*i])}
		w.heir, w.disk = c.register(t, machines[2*i+1]), cloud.AddDisk(t)
		w.bindVolume(t)
		c.workloads = append(c.workloads, w)
	}

	// It starts last, since it ignores for minutes a Pod that it sees before its volume.
	c.StartKubeControllerManager(t,
		"--controllers=node-lifecycle-controller,taint-eviction-controller,pod-garbage-collector-controller,"+
			"persistentvolume-attach-detach-controller,statefulset-controller")
	manager := cloud.StartManager(t, plane, append(flags,
		"--controllers=cloud-node-lifecycle-controller,node-health-controller,volume-attachment-controller,multi-attach-controller",
		"--fence-dead-nodes", "--volume-attacher-name="+driver)...)
	t.Cleanup(func() {
		if strings.Contains(manager.Output(), "forbidden") {
			t.Error("deploy/full lacks a rule")
		}
	})
	return c
}

func (c *cluster) register(t testing.TB, machine clouds.Machine) node {
	t.Helper()
	object := fake.Instance{Name: machine.NodeName, ProviderID: machine.ProviderID}.Node()
	object.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	metav1.SetMetaDataLabel(&object.ObjectMeta, v1.LabelHostname, machine.NodeName)
	object.Status.Capacity = v1.ResourceList{v1.ResourcePods: resource.MustParse("110")}
	_, err := c.Client.StorageV1().CSINodes().Create(t.Context(), &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: machine.NodeName},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: machine.ID}}},
	}, metav1.CreateOptions{})
	check(t, err)
	kubelet, err := fake.StartKubelet(t.Context(), c.Client, object, fake.KubeletOptions{})
	check(t, err)
	t.Cleanup(kubelet.Stop)
	return node{machine, kubelet, time.Now()}
}

// bindVolume does the work of a provisioner and of the volume binder.
func (w *workload) bindVolume(t testing.TB) {
	t.Helper()
	meta, claims := metav1.ObjectMeta{Name: w.name}, w.Client.CoreV1().PersistentVolumeClaims(namespace)
	size, exclusive := v1.ResourceList{v1.ResourceStorage: resource.MustParse("10Gi")}, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	meta.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	claim, err := claims.Create(t.Context(), &v1.PersistentVolumeClaim{ObjectMeta: meta, Spec: v1.PersistentVolumeClaimSpec{
		AccessModes: exclusive, Resources: v1.VolumeResourceRequirements{Requests: size}, VolumeName: w.name,
	}}, metav1.CreateOptions{})
	check(t, err)
	_, err = w.Client.CoreV1().PersistentVolumes().Create(t.Context(), &v1.PersistentVolume{ObjectMeta: meta, Spec: v1.PersistentVolumeSpec{
		AccessModes: exclusive, Capacity: size, ClaimRef: &v1.ObjectReference{Namespace: namespace, Name: claim.Name, UID: claim.UID},
		PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: w.disk}},
	}}, metav1.CreateOptions{})
	check(t, err)
	claim.Status.Phase = v1.ClaimBound
	_, err = claims.UpdateStatus(t.Context(), claim, metav1.UpdateOptions{})
	check(t, err)
}

// schedule puts a Pod that wants the disk on a Node.
func (w *workload) schedule(t testing.TB, n node) {
	t.Helper()
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: n.pod()}, Spec: w.podSpec()}
	pod.Spec.NodeName = n.NodeName
	_, err := w.Client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	check(t, err)
}

func (w *workload) podSpec() v1.PodSpec {
	return v1.PodSpec{
		Containers: []v1.Container{{Name: "db", Image: "db", VolumeMounts: []v1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
		Volumes:    []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: w.name}}}},
	}
}

// run waits until a Node has the disk, and then starts its Pod.
func (w *workload) run(t testing.TB, n node) {
	t.Helper()
	w.runPod(t, n, n.pod())
}

func (w *workload) runPod(t testing.TB, n node, pod string) {
	t.Helper()
	w.await(t, n.step(attached))
	w.wantHolder(t, n)
	w.reportInUse(t, n, fmt.Sprintf("[%q]", "kubernetes.io/csi/"+driver+"^"+w.disk))
	_, err := w.Client.CoreV1().Pods(namespace).Patch(t.Context(), pod, types.MergePatchType, []byte(`{"status": {
		"phase": "Running",
		"conditions": [{"type": "Ready", "status": "True"}],
		"containerStatuses": [{"name": "db", "ready": true, "state": {"running": {}}}]
	}}`), metav1.PatchOptions{}, "status")
	check(t, err)
}

// reportInUse sets the JSON list of mounted volumes, which keeps Kubernetes from
// detaching them.
func (w *workload) reportInUse(t testing.TB, n node, list string) {
	t.Helper()
	_, err := w.Client.CoreV1().Nodes().PatchStatus(t.Context(), n.NodeName, []byte(`{"status": {"volumesInUse": `+list+`}}`))
	check(t, err)
}

// deletePod leaves the Pod terminating, unless the grace period is zero.
func (w *workload) deletePod(t testing.TB, n node, gracePeriodSeconds int64) {
	t.Helper()
	check(t, w.Client.CoreV1().Pods(namespace).Delete(t.Context(), n.pod(), *metav1.NewDeleteOptions(gracePeriodSeconds)))
}

// contend has each holder's Pod run, and a Pod on each heir wait for it.
func contend(t testing.TB, workloads ...*workload) {
	t.Helper()
	for _, w := range workloads {
		w.schedule(t, w.holder)
	}
	for _, w := range workloads {
		w.run(t, w.holder)
		w.schedule(t, w.heir)
	}
}

func (w *workload) wantHolder(t testing.TB, n node) {
	t.Helper()
	if got := w.cloud.Holders(t, w.disk); !slices.Equal(got, []string{n.ID}) {
		t.Errorf("the cloud has the disk on %v, want %s", got, n.ID)
	}
}

// awaitEvent waits for an Event about the named object whose message has all the parts.
func (c *cluster) awaitEvent(t testing.TB, object, reason string, parts ...string) {
	t.Helper()
	process.Eventually(t, fmt.Sprintf("%s has a %s Event with %q", object, reason, parts), func() error {
		list, err := c.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + object})
		if err != nil {
			return err
		}
		var others []string
		for _, event := range list.Items {
			if event.Reason == reason && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(event.Message, part) }) {
				return nil
			}
			others = append(others, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("it has %q", others)
	})
}

// awaitTold waits until the heir's Pod has been told who blocks it, and why.
func (w *workload) awaitTold(t testing.TB, why string) {
	t.Helper()
	w.awaitEvent(t, w.heir.pod(), "VolumeHeldElsewhere", w.holder.pod(), why)
}
