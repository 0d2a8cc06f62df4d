package cloudnode

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
)

const (
	// FenceExemptLabel keeps a Node from being fenced or stopped, with any value but "false".
	FenceExemptLabel = "ccmkit.io/exempt-from-fencing"
	// FencedAtAnnotation records, in RFC 3339, when the controller fenced a Node.
	// An out-of-service taint is the controller's own only if its timeAdded is
	// that time.
	FencedAtAnnotation = "ccmkit.io/fenced-at"
	// StoppedAtAnnotation records, in RFC 3339, when the controller asked the cloud to stop
	// a Node's machine. It goes when the Node is back.
	StoppedAtAnnotation = "ccmkit.io/stopped-at"
	// StoppedBecauseAnnotation says why, and comes and goes with StoppedAtAnnotation.
	StoppedBecauseAnnotation = "ccmkit.io/stopped-because"
	// doubtAnnotation records that a Node's provider ID is in doubt, and until when.
	doubtAnnotation = "ccmkit.io/provider-id-in-doubt"
)

func shutdownTaint() v1.Taint {
	return v1.Taint{Key: cloudproviderapi.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule}
}

func fenceTaint() v1.Taint {
	return v1.Taint{Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute}
}

// like matches taints as the API server does, by key and effect.
func like(taint v1.Taint) func(v1.Taint) bool {
	return func(other v1.Taint) bool { return taint.MatchTaint(&other) }
}

func hasTaint(node *v1.Node, taint v1.Taint) bool {
	return slices.ContainsFunc(node.Spec.Taints, like(taint))
}

func isFenceExempt(node *v1.Node) bool {
	value, ok := node.Labels[FenceExemptLabel]
	return ok && value != "false"
}

func hasFenceAnnotation(node *v1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, FencedAtAnnotation)
}

// noStopRecord returns the change of annotations that removes the record of a stop.
func noStopRecord() map[string]string {
	return map[string]string{StoppedAtAnnotation: "", StoppedBecauseAnnotation: ""}
}

func hasStopAnnotation(node *v1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, StoppedAtAnnotation)
}

// stoppedAt returns when the controller asked for a stop. A time that cannot be read is long ago.
func stoppedAt(node *v1.Node) (at time.Time, recorded bool) {
	at, _ = time.Parse(time.RFC3339, node.Annotations[StoppedAtAnnotation])
	return at, hasStopAnnotation(node)
}

// hasOurMark reports whether a Node has something that the controller may have to remove.
func hasOurMark(node *v1.Node) bool {
	annotated := hasFenceAnnotation(node) || hasStopAnnotation(node) || recordedDoubt(node) != noDoubt
	return annotated || hasTaint(node, shutdownTaint())
}

// fencedAt returns when the controller fenced the Node, if it still has that very taint.
func fencedAt(node *v1.Node) (since time.Time, fenced bool) {
	ours := fenceTaint()
	i := slices.IndexFunc(node.Spec.Taints, like(ours))
	if i < 0 {
		return time.Time{}, false
	}
	taint := node.Spec.Taints[i]
	since, err := time.Parse(time.RFC3339, node.Annotations[FencedAtAnnotation])
	// Guard: a person's out-of-service taint stays.
	if err != nil || taint.Value != ours.Value || taint.TimeAdded == nil || !taint.TimeAdded.Time.Equal(since) {
		return time.Time{}, false
	}
	return since, true
}

func isFenced(node *v1.Node) bool {
	_, fenced := fencedAt(node)
	return fenced
}

// step is one change to a Node.
type step struct {
	Decision
	// annotations are those of actionAnnotate.
	annotations map[string]string
	// at is when it is carried out.
	at time.Time
}

// applied returns a copy of the Node as the step leaves it.
func (s step) applied(node *v1.Node) *v1.Node {
	node = node.DeepCopy()
	at := metav1.NewTime(s.at.UTC().Truncate(time.Second)) // The API server keeps whole seconds.
	if s.Reason == ReasonStopped && !hasTaint(node, shutdownTaint()) {
		node.Spec.Taints = append(node.Spec.Taints, shutdownTaint())
	}
	switch {
	case s.Action == ActionUntaint:
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, like(shutdownTaint()))
	case s.Action == ActionFence && !hasTaint(node, fenceTaint()):
		taint := fenceTaint()
		taint.TimeAdded = &at
		node.Spec.Taints = append(node.Spec.Taints, taint)
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, FencedAtAnnotation, at.Format(time.RFC3339))
	case s.Action == ActionUnfence:
		if isFenced(node) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, like(fenceTaint()))
		}
		delete(node.Annotations, FencedAtAnnotation)
	case s.Action == ActionStop:
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, StoppedAtAnnotation, at.Format(time.RFC3339))
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, StoppedBecauseAnnotation, s.Message)
	case s.Action == ActionDelete:
		node.DeletionTimestamp = &at
	}
	for key, value := range s.annotations {
		if value == "" {
			delete(node.Annotations, key)
		} else {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
		}
	}
	return node
}
