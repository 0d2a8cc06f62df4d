// Package fair decides who goes next, among those who wait for a slot or a turn.
package fair

import "container/list"

// Priority says how urgent an item is.
type Priority uint8

const (
	// Normal is for work that someone is waiting for.
	Normal Priority = iota
	// Low is for retries and routine work.
	Low
)

// lowShare gives Low items one turn in this many while others wait too, so that
// they neither starve nor crowd anyone out.
const lowShare = 8

// maxFavors is how many turns in a row may go to favored items.
const maxFavors = 3

// Queue holds waiting items. The zero value is empty. It has no lock of its own.
type Queue[T any] struct {
	// InOrder has Normal items leave oldest first.
	InOrder bool

	lines [Low + 1]list.List
	// favored goes next, and favors counts the turns in a row that went so.
	favored *list.Element
	favors  int
	// passedOver counts the turns in a row that a Low item could have had.
	passedOver int
	newestNext bool
}

// Place is where an item waits. The zero value is nowhere.
type Place struct{ element *list.Element }

// Len returns how many items wait.
func (q *Queue[T]) Len() int { return q.lines[Normal].Len() + q.lines[Low].Len() }

// Push adds an item.
func (q *Queue[T]) Push(item T, priority Priority) Place {
	return Place{q.lines[priority].PushBack(item)}
}

// Remove takes out the item at a place, unless it has left.
func (q *Queue[T]) Remove(place Place) {
	if place.element == nil {
		return
	}
	if place.element == q.favored {
		q.favored = nil
	}
	// A list ignores an element that is not its own.
	q.lines[Normal].Remove(place.element)
	q.lines[Low].Remove(place.element)
}

// Favor lets the Normal item that waits at a place go next, in place of any other
// that was favored.
func (q *Queue[T]) Favor(place Place) { q.favored = place.element }

// Pop takes out the next item among those of at least the given priority.
//
// Among Normal items the oldest and the newest take turns. A newcomer then never
// waits out a backlog, and the backlog still moves.
func (q *Queue[T]) Pop(atLeast Priority) (item T, ok bool) {
	normal, low := &q.lines[Normal], &q.lines[Low]
	lowWaits := atLeast == Low && low.Len() > 0
	favored := q.favored != nil && q.favors < maxFavors
	if !favored {
		q.favors = 0
	}
	if lowWaits && !favored && (normal.Len() == 0 || q.passedOver >= lowShare-1) {
		q.passedOver = 0
		return low.Remove(low.Front()).(T), true
	}
	if normal.Len() == 0 {
		return item, false
	}
	if lowWaits {
		q.passedOver++
	}
	next := normal.Front()
	if favored {
		next = q.favored
		q.favors++
	} else {
		if q.newestNext && !q.InOrder {
			next = normal.Back()
		}
		q.newestNext = !q.newestNext
	}
	if next == q.favored {
		q.favored = nil
	}
	return normal.Remove(next).(T), true
}
