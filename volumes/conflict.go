package volumes

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// maxNamedBlockers keeps a message readable, and within an Event's size.
const maxNamedBlockers = 5

// Cause says why a holder has not let go of a volume. Later releases may add more.
type Cause string

const (
	// CausePodRunning means that a Pod on the holder uses the volume and is not leaving.
	CausePodRunning Cause = "PodRunning"
	// CausePodTerminating means that every such Pod is terminating.
	CausePodTerminating Cause = "PodTerminating"
	// CauseNoPod means that no Pod on the holder is known to use the volume.
	CauseNoPod Cause = "NoPod"
	// CauseNodeUnreachable means that the holder is silent, or its Node is gone.
	CauseNodeUnreachable Cause = "NodeUnreachable"
	// CauseNodeFenced means that the holder is out of service, so that Kubernetes
	// takes the volume from it.
	CauseNodeFenced Cause = "NodeFenced"
	// CausePodToleratesFence means that the holder is out of service, but that a
	// Pod on it tolerates the taint and so keeps the volume.
	CausePodToleratesFence Cause = "PodToleratesFence"
	// CauseDetaching means that the detach is under way.
	CauseDetaching Cause = "Detaching"
	// CauseDetachFailing means that the attacher has reported an error.
	CauseDetachFailing Cause = "DetachFailing"
)

// Transient reports whether the cause normally ends with nobody's help.
func (c Cause) Transient() bool {
	return c == CausePodTerminating || c == CauseNodeFenced || c == CauseDetaching
}

// Conflict is a Pod's wait for an exclusive volume that another Node holds. Its
// fields are for administrators; [Conflict.Message] is for the Pod's owner.
type Conflict struct {
	// Pod is the one that waits.
	Pod types.NamespacedName
	// PodUID tells it from a namesake.
	PodUID types.UID
	// Node is where it waits.
	Node string
	// Volume is the PersistentVolume that it waits for.
	Volume string
	// Holder is the Node that has the volume.
	Holder string
	// Attachment is the holder's VolumeAttachment.
	Attachment string
	// Blockers are the unfinished Pods on the holder that use the volume, in order.
	Blockers []types.NamespacedName
	// Cause says why the holder has not let go.
	Cause Cause
	// DetachError, with CauseDetachFailing, is the attacher's message.
	DetachError string
}

// Message says who blocks the Pod, why, and what would help. It shows nothing of
// another namespace: such Pods are counted, and the holder and the attacher's
// error are left out.
func (c Conflict) Message() string {
	message := fmt.Sprintf("Volume %q is exclusively attached to another Node", c.Volume)
	if len(c.Blockers) > 0 {
		message += ", where it is used by " + c.blockers()
	}
	return strings.TrimSpace(message + ". " + c.advice())
}

func (c Conflict) blockers() string {
	var names, parts []string
	for _, blocker := range c.Blockers {
		if blocker.Namespace == c.Pod.Namespace {
			names = append(names, blocker.Name)
		}
	}
	named := min(len(names), maxNamedBlockers)
	if named > 0 {
		parts = append(parts, plural(named, "Pod ", "Pods ")+strings.Join(names[:named], ", "))
	}
	if more := len(names) - named; more > 0 {
		parts = append(parts, fmt.Sprintf("%d more", more))
	}
	if n := len(c.Blockers) - len(names); n > 0 {
		parts = append(parts, fmt.Sprintf("%d %s", n, plural(n, "Pod in another namespace", "Pods in other namespaces")))
	}
	return strings.Join(parts, " and ")
}

func (c Conflict) advice() string {
	n := len(c.Blockers)
	switch c.Cause {
	case CausePodRunning:
		return plural(n, "That Pod is still running. Delete it", "At least one of them is still running. Delete them") +
			", run the Pods on one Node, or use a ReadWriteMany volume. For a Deployment, use the Recreate strategy."
	case CausePodTerminating:
		return plural(n, "That Pod is", "They are") + " terminating. This is a normal wait: the volume moves once " +
			plural(n, "it has", "they have") + " stopped."
	case CauseNoPod:
		return "No Pod is known to use it there, so it should be released once it is unmounted. " +
			"If this lasts, an administrator should check that Node's kubelet."
	case CauseNodeUnreachable:
		return "That Node is unreachable, so it cannot release the volume. An administrator should bring it back, " +
			"or make sure that its machine is off and then taint it " + v1.TaintNodeOutOfService + "=nodeshutdown:NoExecute."
	case CauseNodeFenced:
		return "That Node is marked out of service. " +
			"This is a normal wait: Kubernetes is removing its Pods and will then detach the volume."
	case CausePodToleratesFence:
		return "That Node is marked out of service, but " + plural(n, "that Pod", "at least one of them") +
			" tolerates the taint and is not evicted. Delete " + plural(n, "it", "them") + "."
	case CauseDetaching:
		return "It is being detached. This is a normal wait."
	case CauseDetachFailing:
		return "Detaching it is failing. An administrator should read status.detachError of its VolumeAttachment " +
			"and remove the cause; the detach is retried."
	}
	return ""
}

func plural(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}
