package volumes_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/volumes"
)

// newPod returns a Pod that uses the claim data.
func newPod(namespace, name, node string, phase v1.PodPhase) *v1.Pod {
	source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1.PodSpec{NodeName: node, Volumes: []v1.Volume{{Name: "v", VolumeSource: source}}},
		Status:     v1.PodStatus{Phase: phase},
	}
}

func newClaim(namespace, volume string) *v1.PersistentVolumeClaim {
	return &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "data"}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: volume}}
}

func newNode(name string, ready v1.ConditionStatus) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: ready}}}}
}

// blocked returns a cluster in which shop/new waits for the volume that shop/old
// uses on the Node secret-node. The namespace secret has a claim on the same disk.
func blocked() volumes.Snapshot {
	held := newAttachment("pv", "secret-node")
	held.Status.Attached = true
	return volumes.Snapshot{
		Pods:        []*v1.Pod{newPod("shop", "new", "b", v1.PodPending), newPod("shop", "old", "secret-node", v1.PodRunning)},
		Claims:      []*v1.PersistentVolumeClaim{newClaim("shop", "pv"), newClaim("secret", "secret-pv")},
		Volumes:     []*v1.PersistentVolume{newVolume("pv", "d"), newVolume("secret-pv", "d")},
		Attachments: []*storagev1.VolumeAttachment{held},
		Nodes:       []*v1.Node{newNode("secret-node", v1.ConditionTrue), newNode("b", v1.ConditionTrue)},
	}
}

func TestExplainTellsTheCausesApart(t *testing.T) {
	now := new(metav1.Now())
	for name, tc := range map[string]struct {
		change func(*volumes.Snapshot)
		cause  volumes.Cause
		says   string
	}{
		"running": {func(*volumes.Snapshot) {}, volumes.CausePodRunning, "used by Pod old. That Pod is still running. Delete it"},
		"terminating": {func(s *volumes.Snapshot) { s.Pods[1].DeletionTimestamp = now },
			volumes.CausePodTerminating, "used by Pod old. That Pod is terminating. This is a normal wait"},
		"one of two terminating": {func(s *volumes.Snapshot) {
			s.Pods[1].DeletionTimestamp = now
			s.Pods = append(s.Pods, newPod("shop", "also", "secret-node", v1.PodRunning))
		}, volumes.CausePodRunning, "Pods also, old. At least one of them is still running"},
		"dead holder": {func(s *volumes.Snapshot) {
			s.Pods[1].DeletionTimestamp, s.Nodes[0] = now, newNode("secret-node", v1.ConditionUnknown)
		}, volumes.CauseNodeUnreachable, "used by Pod old. That Node is unreachable"},
		"deleted holder": {func(s *volumes.Snapshot) { s.Nodes = s.Nodes[1:] }, volumes.CauseNodeUnreachable, "node.kubernetes.io/out-of-service"},
		"unready holder": {func(s *volumes.Snapshot) { s.Nodes[0] = newNode("secret-node", v1.ConditionFalse) }, volumes.CausePodRunning, "Pod old"},
		"fenced holder": {func(s *volumes.Snapshot) {
			s.Nodes[0] = newNode("secret-node", v1.ConditionUnknown)
			s.Nodes[0].Spec.Taints = []v1.Taint{{Key: v1.TaintNodeOutOfService}}
		}, volumes.CauseNodeFenced, "normal wait"},
		"fenced holder, tolerant Pod": {func(s *volumes.Snapshot) {
			s.Nodes[0] = newNode("secret-node", v1.ConditionUnknown)
			s.Nodes[0].Spec.Taints = []v1.Taint{{Key: v1.TaintNodeOutOfService}}
			s.Pods[1].Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
		}, volumes.CausePodToleratesFence, "that Pod tolerates the taint and is not evicted. Delete it"},
		"finished Pod": {func(s *volumes.Snapshot) { s.Pods[1].Status.Phase = v1.PodSucceeded },
			volumes.CauseNoPod, `Volume "pv" is exclusively attached to another Node. No Pod is known`},
		"detaching": {func(s *volumes.Snapshot) { s.Attachments[0].DeletionTimestamp = now }, volumes.CauseDetaching, "being detached"},
		"detach failing": {func(s *volumes.Snapshot) {
			s.Attachments[0].DeletionTimestamp, s.Attachments[0].Status.DetachError = now, &storagev1.VolumeError{Message: "secret trouble"}
		}, volumes.CauseDetachFailing, "Detaching it is failing"},
		"unsettled attach": {func(s *volumes.Snapshot) { s.Attachments[0].Status.Attached = false }, volumes.CausePodRunning, "Pod old"},
		"refused attach": {func(s *volumes.Snapshot) { s.Attachments = append(s.Attachments, newAttachment("pv", "b")) },
			volumes.CausePodRunning, "Pod old"},
		"other namespace": {func(s *volumes.Snapshot) {
			s.Pods[1], s.Attachments[0].Spec.Source.PersistentVolumeName = newPod("secret", "secret-pod", "secret-node", v1.PodRunning), new("secret-pv")
		}, volumes.CausePodRunning, "used by 1 Pod in another namespace."},
		"crowd": {func(s *volumes.Snapshot) {
			for i := range 7 {
				s.Pods = append(s.Pods, newPod("shop", fmt.Sprint("p", i), "secret-node", v1.PodRunning), newPod("secret", fmt.Sprint("secret", i), "secret-node", v1.PodRunning))
			}
		}, volumes.CausePodRunning, "Pods old, p0, p1, p2, p3 and 3 more and 7 Pods in other namespaces."},
		"inline holder": {func(s *volumes.Snapshot) {
			s.Pods, s.Attachments[0].Spec.Source = s.Pods[:1], storagev1.VolumeAttachmentSource{InlineVolumeSpec: &s.Volumes[0].Spec}
		}, volumes.CauseNoPod, "another Node"},
		"ephemeral claim": {func(s *volumes.Snapshot) {
			s.Pods[1].Spec.Volumes[0].VolumeSource, s.Claims[1] = v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}, newClaim("shop", "secret-pv")
			s.Claims[1].Name = "old-v"
		}, volumes.CausePodRunning, "Pod old"},
	} {
		t.Run(name, func(t *testing.T) {
			s := blocked()
			tc.change(&s)
			got := volumes.Explain(s)
			if len(got) != 1 || got[0].Cause != tc.cause || got[0].Pod.String() != "shop/new" || got[0].Holder != "secret-node" {
				t.Fatalf("got %+v, want shop/new held up by %s", got, tc.cause)
			}
			message := got[0].Message()
			wantPhrases(t, message, tc.says)
			if strings.Contains(message, "secret") || strings.Contains(message, "normal wait") != tc.cause.Transient() {
				t.Errorf("got the message %q", message)
			}
		})
	}
}

func TestExplainFindsNoConflict(t *testing.T) {
	for name, change := range map[string]func(*volumes.Snapshot){
		"ReadWriteMany":   func(s *volumes.Snapshot) { s.Volumes[0] = newVolume("pv", "d", v1.ReadWriteOnce, v1.ReadWriteMany) },
		"ReadOnlyMany":    func(s *volumes.Snapshot) { s.Volumes[0] = newVolume("pv", "d", v1.ReadOnlyMany) },
		"no access modes": func(s *volumes.Snapshot) { s.Volumes[0].Spec.AccessModes = nil },
		"same Node":       func(s *volumes.Snapshot) { s.Pods[0].Spec.NodeName = "secret-node" },
		"not scheduled":   func(s *volumes.Snapshot) { s.Pods[0].Spec.NodeName = "" },
		"given up":        func(s *volumes.Snapshot) { s.Pods[0].DeletionTimestamp = new(metav1.Now()) },
		"already running": func(s *volumes.Snapshot) { s.Pods[0].Status.Phase = v1.PodRunning },
		"not attached":    func(s *volumes.Snapshot) { s.Attachments = []*storagev1.VolumeAttachment{nil} },
		"another disk": func(s *volumes.Snapshot) {
			s.Volumes[1], s.Attachments[0].Spec.Source.PersistentVolumeName = newVolume("secret-pv", "e"), new("secret-pv")
		},
		"attached here too": func(s *volumes.Snapshot) {
			s.Attachments = append(s.Attachments, newAttachment("pv", "b"))
			s.Attachments[1].Status.Attached = true
		},
	} {
		s := blocked()
		change(&s)
		if got := volumes.Explain(s); len(got) > 0 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
