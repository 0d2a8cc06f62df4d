package fair_test

import (
	"testing"

	"github.com/ccmkit/ccmkit/internal/fair"
)

func TestFavoredItemsGoNextButStarveNobody(t *testing.T) {
	q := fair.Queue[string]{InOrder: true}
	q.Push("a", fair.Normal)
	q.Push("b", fair.Normal)
	q.Push("z", fair.Low)
	withdrawn := q.Push("x", fair.Normal)
	q.Favor(withdrawn)
	q.Remove(withdrawn)
	order, _ := q.Pop(fair.Low)
	for range 8 {
		q.Favor(q.Push("!", fair.Normal))
		next, _ := q.Pop(fair.Low)
		order += next
	}
	if want := "a!!!b!!!z"; order != want {
		t.Errorf("got the order %s, want %s", order, want)
	}
}
