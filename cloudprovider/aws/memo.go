package aws

import (
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// memoSize has room for a table's highest route quota, 1,000, several times.
	memoSize = 4096

	// briefly is the life of a fact that others can change, and the time for
	// which a listing may lag behind a write.
	briefly = time.Minute
	// forADay is the life of a fact that hardly ever changes.
	forADay = 24 * time.Hour
)

// memo remembers a bounded number of facts, each for a limited time.
type memo[K comparable, V any] struct {
	life    time.Duration
	entries *cache.LRUExpireCache
}

func newMemo[K comparable, V any](life time.Duration) memo[K, V] {
	return memo[K, V]{life: life, entries: cache.NewLRUExpireCache(memoSize)}
}

func (m memo[K, V]) put(key K, value V) { m.entries.Add(key, value, m.life) }

func (m memo[K, V]) forget(key K) { m.entries.Remove(key) }

func (m memo[K, V]) get(key K) (V, bool) {
	entry, _ := m.entries.Get(key)
	value, ok := entry.(V)
	return value, ok
}

func (m memo[K, V]) has(key K) bool {
	_, ok := m.get(key)
	return ok
}
