package simulation

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/fake"
)

// diskPlots are aimed at the rules for attaching and detaching.
func diskPlots() []plot {
	lagging := func(w *world) { w.diskLag = w.between(maxDiskLag/2, maxDiskLag) }
	return []plot{
		{
			name:   "plot: a Pod goes while lookups hide its attach",
			strike: (*world).interruptAttach, every: 80 * time.Second, lasting: cloudLags, arrange: lagging,
		},
		{
			name:   "plot: a Pod returns while lookups hide its detach",
			strike: (*world).returnPodAfterCrash, every: 100 * time.Second, lasting: cloudLags, arrange: lagging,
		},
		{
			name:   "plot: an outsider takes a disk that may have two holders",
			strike: (*world).covetDisk, every: 80 * time.Second, lasting: cloudLags,
			arrange: func(w *world) { lagging(w); w.laxDisks, w.multiAttach = true, true },
		},
		{
			name:   "plot: a Pod returns while the leader is paused at its detach",
			strike: (*world).returnPodInPause, every: 200 * time.Second,
			arrange: func(w *world) { w.arrangePauses(); w.takeover = takeover{130 * time.Second, maxOverlap} },
		},
		{
			name:   "plot: the leader wakes while lookups hide its successor's detach",
			strike: (*world).returnPodBeforeWaking, every: 130 * time.Second, lasting: cloudLags,
			arrange: func(w *world) {
				w.arrangePauses()
				w.diskLag, w.takeover = maxDiskLag, takeover{lasts: 55 * time.Second}
			},
		},
	}
}

// interruptAttach moves a Pod, and deletes it again as its disk is attached. The process may die there too.
func (w *world) interruptAttach() bool {
	l := pick(w.dice, w.workloads...)
	w.deletePodsOf(l)
	w.when(func() bool {
		va := w.attachmentOf(l)
		return va != nil && va.DeletionTimestamp == nil && !va.Status.Attached &&
			len(w.cloud.Disk(l.disk).Attachments) > 0
	}, func() {
		w.deletePodsOf(l)
		for _, pod := range filter(w.pods.all(), func(pod *v1.Pod) bool { return w.workloadOf(pod) == l }) {
			w.removePod(pod)
		}
		l.idleUntil = time.Now().Add(2 * syncPeriod)
		if !w.oneIn(3) {
			w.restart("just after AttachDisk")
		}
	})
	return true
}

// returnPod ends a Pod, and has the next go to the same Node. By then the kubelet has let
// the first go, and its VolumeAttachment is being deleted.
func (w *world) returnPod(l *workload) bool {
	va := w.attachmentOf(l)
	if va == nil || !saysAttached(va) {
		return false
	}
	l.home, l.idleUntil = va.Spec.NodeName, time.Now().Add(w.untilCalm(heartbeatPeriod+2*syncPeriod))
	w.deletePodsOf(l)
	return true
}

// returnPodAfterCrash has a process attach a disk that its predecessor has just detached.
func (w *world) returnPodAfterCrash() bool {
	l := pick(w.dice, w.workloads...)
	if !w.returnPod(l) {
		return false
	}
	w.when(func() bool { return w.attachmentOf(l) == nil }, func() { w.restart("just after a detach") })
	return true
}

// returnPodInPause has a successor finish a detach, and attach the disk where it was.
func (w *world) returnPodInPause() bool {
	w.pauseAfter, w.pauseIn = string(fake.DetachDisk), 1
	return w.returnPod(pick(w.dice, w.workloads...))
}

// returnPodBeforeWaking leaves the leader a new VolumeAttachment whose disk seems attached already.
func (w *world) returnPodBeforeWaking() bool {
	w.later(30*time.Second, func() { w.returnPod(pick(w.dice, w.workloads...)) })
	return w.pause("before a Pod returns")
}
