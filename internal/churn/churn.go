// Package churn keeps a map small while its keys come and go.
package churn

import "maps"

// Deletions counts the keys that one map has lost since it was built.
type Deletions int

// Delete deletes a key, and returns the map to use from now on.
//
// A Go map never gives back room, and under churn it grows even at a steady size.
// So the map is rebuilt after every quarter of its size in deletions, which
// costs four inserts for each.
func Delete[M ~map[K]V, K comparable, V any](m M, key K, deletions *Deletions) M {
	delete(m, key)
	if *deletions++; int(*deletions) <= len(m)/4 {
		return m
	}
	*deletions = 0
	rebuilt := make(M, len(m)) // maps.Clone would keep the room.
	maps.Copy(rebuilt, m)
	return rebuilt
}
