package failover_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/moto"
	"github.com/ccmkit/ccmkit/test/process"
)

// story is a workload on moto, whose heir waits for the disk.
type story struct {
	*workload
	aws    *clouds.AWS
	server *moto.Server
}

func TestADisk(t *testing.T) {
	t.Parallel()
	stories := []struct {
		name string
		tell func(story, *testing.T)
	}{
		{"stays with a Node that is cut off", story.cutOff},
		{"leaves a stopped machine, which later returns", story.stopped},
		{"leaves a terminated machine before its Node does", story.terminated},
		{"moves once its Pod is gone", story.handedOver},
	}
	server := moto.Start(t)
	aws := clouds.NewAWS(t, server)
	c := newCluster(t, aws, len(stories), 0)
	contend(t, c.workloads...)
	for i, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.tell(story{c.workloads[i], aws, server}, t)
		})
	}
}

func (s story) handedOver(t *testing.T) {
	holder, heir := s.holder, s.heir
	s.awaitTold(t, "still running")
	s.deletePod(t, holder, 30)
	s.awaitTold(t, "terminating")
	s.wantNever(t, holder.NodeName, diskLeaving)

	s.deletePod(t, holder, 0)
	s.reportInUse(t, holder, "null")
	s.run(t, heir)
	s.wantOrder(t, holder.step(podGone), holder.step(diskLeaving), holder.step(diskGone), heir.step(diskWanted), heir.step(attached))
	s.wantWrites(t, "AttachVolume holder", "DetachVolume holder", "AttachVolume heir")
}

func (s story) stopped(t *testing.T) {
	holder, heir := s.holder, s.heir
	holder.kubelet.Pause()
	s.aws.Stop(t, holder.Machine)
	s.wantFailover(t)
	s.awaitEvent(t, holder.NodeName, "InstanceNotRunning", "stopped")
	s.await(t, holder.step(shutDown))
	s.wantNever(t, holder.NodeName, unfenced)

	s.aws.Start(t, holder.Machine)
	s.reportInUse(t, holder, "null")
	holder.kubelet.Resume()
	s.wantOrder(t, holder.step(readyAgain), holder.step(unfenced))
	process.Eventually(t, "nothing of the outage is left on the Node", func() error {
		node, err := s.Client.CoreV1().Nodes().Get(t.Context(), holder.NodeName, metav1.GetOptions{})
		if err == nil && (len(node.Spec.Taints) > 0 || node.Annotations[cloudnode.FencedAtAnnotation] != "") {
			err = fmt.Errorf("it has the taints %v and the annotations %v", node.Spec.Taints, node.Annotations)
		}
		return err
	})
	s.wantNever(t, heir.NodeName, diskLeaving)
	s.wantWrites(t, "AttachVolume holder", "StopInstances holder", "DetachVolume holder", "AttachVolume heir", "StartInstances holder")
}

func (s story) terminated(t *testing.T) {
	s.holder.kubelet.Stop()
	s.aws.Terminate(t, s.holder.Machine)
	s.wantFailover(t)
	s.wantOrder(t, s.holder.step(diskGone), s.holder.step(deleted))
	// Termination frees a disk.
	s.wantWrites(t, "AttachVolume holder", "TerminateInstances holder", "AttachVolume heir")
}

func (s story) wantFailover(t *testing.T) {
	t.Helper()
	holder, heir := s.holder, s.heir
	s.run(t, heir)
	s.wantOrder(t, holder.step(unknown), holder.step(fenced), holder.step(podEvicted), holder.step(podGone),
		holder.step(diskLeaving), holder.step(diskGone), heir.step(diskWanted), heir.step(attached))
	s.awaitEvent(t, holder.NodeName, "NodeFenced")
}

func (s story) cutOff(t *testing.T) {
	holder := s.holder
	holder.kubelet.Pause()
	// As Kubernetes would after five minutes. Only the kubelet could finish it.
	s.deletePod(t, holder, 30)
	s.await(t, holder.step(unknown))
	// Two answers 5 s apart would be enough for a fence.
	lookups := s.lookups() + 3
	time.Sleep(10 * time.Second)
	s.awaitTold(t, "unreachable")
	process.Eventually(t, "the cloud has been asked again and again", func() error {
		if missing := lookups - s.lookups(); missing > 0 {
			return fmt.Errorf("%d lookups are missing", missing)
		}
		return nil
	})

	holder.kubelet.Resume()
	s.await(t, holder.step(readyAgain))
	s.wantNever(t, holder.NodeName, shutDown, fenced, podGone, diskLeaving, deleted)
	s.wantNever(t, s.heir.NodeName, diskWanted)
	s.wantHolder(t, holder)
	s.wantWrites(t, "AttachVolume holder")
}

// lookups counts the calls so far that asked about the holder's machine.
func (s story) lookups() int {
	return len(slices.DeleteFunc(s.server.Log(), func(call url.Values) bool {
		return call.Get("Action") != "DescribeInstances" || !names(call, s.holder.ID)
	}))
}

// wantWrites compares every write to the two machines, in order. Only that shows
// that the disk never had two holders, since moto lets an attach steal it.
func (s story) wantWrites(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, call := range s.server.Log() {
		action := call.Get("Action")
		if call.Get("Force") == "true" {
			action = "forced " + action
		}
		switch {
		case strings.HasPrefix(action, "Describe"):
		case names(call, s.holder.ID):
			got = append(got, action+" holder")
		case names(call, s.heir.ID):
			got = append(got, action+" heir")
		case names(call, s.disk):
			got = append(got, action+" another")
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the cloud was sent %q, want %q", got, want)
	}
}

func names(call url.Values, id string) bool {
	for _, values := range call {
		if slices.Contains(values, id) {
			return true
		}
	}
	return false
}
