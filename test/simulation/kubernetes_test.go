package simulation

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// This file plays the scheduler and kube-controller-manager.

const (
	namespace = "default"
	driver    = "disks.example.com"
	// toleration is how long Pods bear a NoExecute taint other than out-of-service.
	toleration = 30 * time.Second
	// gracefulEnd stands in for a Pod's grace period, which the fake does not have.
	gracefulEnd = "example.com/kubelet"
	syncPeriod  = 3 * time.Second
)

// workload is a Deployment of one Pod with an exclusive disk. Its claim and its
// volume have the disk's name.
type workload struct {
	disk cloudprovider.DiskID
	pods int
	// freed is when an outsider last detached the disk.
	freed time.Time
	// coveted means that an outsider takes the disk as soon as it is free, and
	// borrowed is when one last did.
	coveted  bool
	borrowed time.Time
	// It has no Pod until idleUntil, and then prefers the Node named home.
	idleUntil time.Time
	home      string
}

// stranger is the instance, outside the cluster, that may borrow the disk.
func (l *workload) stranger() cloudprovider.InstanceID {
	return cloudprovider.InstanceID("fake:///stranger-" + l.disk)
}

func (l *workload) isStrangers(at cloudprovider.Attachment) bool { return at.Instance == l.stranger() }

func (w *world) addWorkloads() {
	for _, name := range []string{"db", "log"}[:pick(w.dice, 1, 2)] {
		disk := w.cloud.AddDisk(fake.Disk{
			ID: cloudprovider.DiskID(name), MultiAttach: w.laxDisks, AttachTime: w.between(0, 10*time.Second),
			DetachTime: w.between(0, 10*time.Second),
		})
		l := &workload{disk: disk.ID}
		w.workloads = append(w.workloads, l)
		w.cloud.AddInstance(fake.Instance{Name: "stranger-" + name, ProviderID: string(l.stranger())})
		w.cluster.Add(
			&v1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: name},
			},
			&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PersistentVolumeSpec{
				AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
				PersistentVolumeSource: v1.PersistentVolumeSource{
					CSI: &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name},
				},
			}})
	}
}

func (w *world) playKubernetes() {
	w.after(syncPeriod, w.playKubernetes)
	if w.during(kubeletsCutOff) {
		return
	}
	if w.stockRBAC {
		w.markSilentNodes()
	}
	for _, m := range w.machines {
		if node := w.nodeOf(m); node != nil && m.ours() && len(node.Spec.PodCIDRs) == 0 {
			w.changeNode(m, func(node *v1.Node) { node.Spec.PodCIDRs = w.freeCIDRs() })
		}
	}
	for _, pod := range w.pods.all() {
		w.collect(pod)
	}
	for _, l := range w.workloads {
		w.syncAttachment(l)
		if len(w.livePodsOf(l)) == 0 && !time.Now().Before(l.idleUntil) {
			w.schedule(l)
		}
	}
}

// collect evicts a Pod from a tainted Node, and removes one that no kubelet will.
func (w *world) collect(pod *v1.Pod) {
	node := w.nodes.byName[pod.Spec.NodeName]
	evicts := func(t v1.Taint) bool {
		return t.Effect == v1.TaintEffectNoExecute &&
			(t.Key == v1.TaintNodeOutOfService || time.Since(t.TimeAdded.Time) > toleration)
	}
	switch {
	case pod.DeletionTimestamp == nil:
		if node == nil || slices.ContainsFunc(node.Spec.Taints, evicts) {
			w.deletePod(pod.Name)
		}
	case node == nil, isOutOfService(node) && nodes.Readiness(node) != v1.ConditionTrue:
		w.removePod(pod)
	}
}

// schedule adds a Pod, if a Node can take it.
func (w *world) schedule(l *workload) {
	eligible := filter(w.nodes.all(), func(node *v1.Node) bool {
		untainted := !slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
			return t.Effect != v1.TaintEffectPreferNoSchedule
		})
		m := w.byUID[node.UID]
		return m.ours() && m.role != adopter && nodes.Readiness(node) == v1.ConditionTrue && untainted
	})
	if len(eligible) == 0 {
		return
	}
	node := pick(w.dice, eligible...)
	if home := w.nodes.byName[l.home]; slices.Contains(eligible, home) {
		node = home
	}
	l.pods++
	w.wrote(w.cluster.CoreV1().Pods(namespace).Create(background, &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(l.disk, "-", l.pods), Finalizers: []string{gracefulEnd}},
		Spec: v1.PodSpec{NodeName: node.Name, Volumes: []v1.Volume{{
			VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: string(l.disk)}},
		}}},
	}, metav1.CreateOptions{}))
}

// syncAttachment is the attach-detach controller. It trusts the attacher: once a
// VolumeAttachment is gone, the disk may go elsewhere.
func (w *world) syncAttachment(l *workload) {
	attachments := w.cluster.StorageV1().VolumeAttachments()
	va, pods := w.attachmentOf(l), w.livePodsOf(l)
	switch {
	case va == nil && l.coveted:
		w.borrowDisk(l)
	case va == nil && time.Since(l.borrowed) <= maxDiskLag && !w.multiAttach:
		// Lookups may not show the holder yet, and nothing says that the cloud would allow two.
	case va == nil && len(pods) > 0:
		node := pods[0].Spec.NodeName
		w.hosts[node] = true
		w.wrote(attachments.Create(background, &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: attachmentName(l.disk, node)},
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(string(l.disk))},
			},
		}, metav1.CreateOptions{}))
	case va != nil && va.DeletionTimestamp == nil:
		if !slices.ContainsFunc(w.podsOn(va.Spec.NodeName), func(pod *v1.Pod) bool { return w.workloadOf(pod) == l }) {
			w.wrote(nil, attachments.Delete(background, va.Name, metav1.DeleteOptions{}))
		}
	}
}

func (w *world) deletePod(name string) {
	if w.pods.byName[name] != nil {
		w.wrote(nil, w.cluster.CoreV1().Pods(namespace).Delete(background, name, metav1.DeleteOptions{}))
	}
}

func (w *world) deletePodsOf(l *workload) {
	for _, pod := range w.livePodsOf(l) {
		w.deletePod(pod.Name)
	}
}

// removePod ends a Pod that is being deleted.
func (w *world) removePod(pod *v1.Pod) {
	pod = pod.DeepCopy()
	pod.Finalizers = nil
	w.wrote(w.cluster.CoreV1().Pods(namespace).Update(background, pod, metav1.UpdateOptions{}))
}

func (w *world) podsOn(node string) []*v1.Pod {
	return filter(w.pods.all(), func(pod *v1.Pod) bool { return pod.Spec.NodeName == node })
}

func (w *world) livePodsOf(l *workload) []*v1.Pod {
	return filter(w.pods.all(), func(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil && w.workloadOf(pod) == l })
}

func (w *world) workloadOf(pod *v1.Pod) *workload {
	return w.workloadWith(pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName)
}

func (w *world) workloadWith(volume string) *workload {
	return w.workloads[slices.IndexFunc(w.workloads, func(l *workload) bool { return string(l.disk) == volume })]
}

// attachmentOf returns the workload's one VolumeAttachment, or nil.
func (w *world) attachmentOf(l *workload) *storagev1.VolumeAttachment {
	for _, va := range w.attachments.byName {
		if *va.Spec.Source.PersistentVolumeName == string(l.disk) {
			return va
		}
	}
	return nil
}

func attachmentName(disk cloudprovider.DiskID, node string) string {
	return string(disk) + "-on-" + node
}

func (w *world) isAttached(disk cloudprovider.DiskID, m *machine) bool {
	return slices.ContainsFunc(w.cloud.Disk(disk).Attachments, func(at cloudprovider.Attachment) bool {
		return string(at.Instance) == m.id && at.State == cloudprovider.AttachmentAttached
	})
}

func isOutOfService(node *v1.Node) bool { return nodes.Taint(node, v1.TaintNodeOutOfService) != nil }

func isPodReady(pod *v1.Pod) bool {
	return len(pod.Status.Conditions) > 0 && pod.Status.Conditions[0].Status == v1.ConditionTrue
}
