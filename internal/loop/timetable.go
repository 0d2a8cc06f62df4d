package loop

import (
	"container/heap"
	"time"
)

// timetable holds the jobs that wait for their time, soonest first. They share
// one timer, since a controller may have a job for every Node.
type timetable[K comparable] struct {
	jobs  byTime[K]
	alarm *time.Timer
}

func (t *timetable[K]) add(j *job[K]) { heap.Push(&t.jobs, j) }

func (t *timetable[K]) remove(j *job[K]) {
	if j.position > 0 {
		heap.Remove(&t.jobs, j.position-1)
	}
}

// popDue takes out a job whose time has come, or returns nil.
func (t *timetable[K]) popDue(now time.Time) *job[K] {
	if len(t.jobs) == 0 {
		t.jobs = nil // A slice keeps the room of its largest size.
		return nil
	}
	if t.jobs[0].at.After(now) {
		return nil
	}
	return heap.Pop(&t.jobs).(*job[K])
}

// setAlarm has wake called when the first job is due.
func (t *timetable[K]) setAlarm(now time.Time, wake func()) {
	switch {
	case len(t.jobs) == 0:
		t.stopAlarm()
	case t.alarm == nil:
		t.alarm = time.AfterFunc(t.jobs[0].at.Sub(now), wake)
	default:
		t.alarm.Reset(t.jobs[0].at.Sub(now))
	}
}

func (t *timetable[K]) stopAlarm() {
	if t.alarm != nil {
		t.alarm.Stop()
	}
}

// byTime implements heap.Interface.
type byTime[K comparable] []*job[K]

func (h byTime[K]) Len() int           { return len(h) }
func (h byTime[K]) Less(a, b int) bool { return h[a].at.Before(h[b].at) }

func (h byTime[K]) Swap(a, b int) {
	h[a], h[b] = h[b], h[a]
	h[a].position, h[b].position = a+1, b+1
}

func (h *byTime[K]) Push(item any) {
	j := item.(*job[K])
	*h = append(*h, j)
	j.position = len(*h)
}

func (h *byTime[K]) Pop() any {
	last := len(*h) - 1
	j := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	j.position = 0
	return j
}
