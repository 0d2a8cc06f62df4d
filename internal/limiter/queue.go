package limiter

import "container/list"

// patientShare gives patient calls one turn in this many while others wait too,
// so that they neither starve nor crowd anyone out.
const patientShare = 8

// queue decides who starts next.
type queue struct {
	eager, patient list.List
	// overtaken counts the turns in a row for which a patient call was passed over.
	overtaken  int
	newestNext bool
}

type waiter struct {
	granted chan Turn
	line    *list.List
	place   *list.Element
}

func (q *queue) empty() bool { return q.eager.Len()+q.patient.Len() == 0 }

func (q *queue) push(patient bool) *waiter {
	w := &waiter{granted: make(chan Turn, 1), line: &q.eager}
	if patient {
		w.line = &q.patient
	}
	w.place = w.line.PushBack(w)
	return w
}

// remove does nothing to a waiter that has left.
func (q *queue) remove(w *waiter) { w.line.Remove(w.place) }

func (q *queue) pop() *waiter {
	var place *list.Element
	if q.eager.Len() == 0 || (q.patient.Len() > 0 && q.overtaken >= patientShare-1) {
		place, q.overtaken = q.patient.Front(), 0
	} else {
		// Oldest and newest take turns. A newcomer then never waits out a
		// backlog of failing calls, and the backlog still moves.
		place = q.eager.Front()
		if q.newestNext {
			place = q.eager.Back()
		}
		q.newestNext = !q.newestNext
		if q.patient.Len() > 0 {
			q.overtaken++
		}
	}
	w := place.Value.(*waiter)
	q.remove(w)
	return w
}
