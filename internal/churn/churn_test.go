package churn_test

import (
	"maps"
	"reflect"
	"testing"

	"github.com/ccmkit/ccmkit/internal/churn"
)

func TestDeleteRebuildsNowAndThen(t *testing.T) {
	const size = 100
	got, want := map[int]int{}, map[int]int{}
	var deletions churn.Deletions
	var rebuilds int
	for i := range size + 260 {
		got[i], want[i] = -i, -i
		if i < size {
			continue
		}
		before := got
		got = churn.Delete(got, i-size, &deletions)
		delete(want, i-size)
		if !maps.Equal(got, want) {
			t.Fatalf("after deleting %d: got %v, want %v", i-size, got, want)
		}
		if reflect.ValueOf(got).Pointer() != reflect.ValueOf(before).Pointer() {
			rebuilds++
		}
	}
	if rebuilds != 10 {
		t.Errorf("260 deletions from a map of %d rebuilt it %d times, want 10", size, rebuilds)
	}
}
