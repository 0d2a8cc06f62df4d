package nodelifecycle

import (
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestANodeKeepsItsSoonestDeadlineUntilItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &monitor{nodeQueue: newQueue(nil, nil), deadlines: newDeadlines(), records: map[string]*nodeRecord{}}
		defer m.nodeQueue.ShutDown()
		for name, waits := range map[string][]int{"advanced": {9, 2}, "kept": {3, 8}, "tied": {3}, "left": {1}} {
			m.records[name] = &nodeRecord{name: name, node: &v1.Node{}}
			for _, seconds := range waits {
				m.syncAfter(m.records[name], time.Duration(seconds)*time.Second)
			}
		}
		m.observeNode("left", nil)
		go m.keepDeadlines(t.Context())

		began := time.Now()
		for _, want := range []struct {
			name string
			at   time.Duration
		}{{"advanced", 2 * time.Second}, {"kept", 3 * time.Second}, {"tied", 3 * time.Second}} {
			name, _ := m.nodeQueue.Get()
			m.nodeQueue.Done(name)
			if at := time.Since(began); name != want.name || at != want.at {
				t.Errorf("got %s after %v, want %s after %v", name, at, want.name, want.at)
			}
		}
		time.Sleep(time.Minute)
		if more := m.nodeQueue.Len(); more > 0 {
			t.Errorf("%d more Nodes were queued", more)
		}
	})
}
