// Package routes gives each Pod CIDR of each Node a route in the cloud, and
// keeps the Node's NetworkUnavailable condition true to the facts.
//
// A [Controller] does so continuously: a Node that joins waits for one cloud call,
// and a periodic listing repairs drift. [Reconcile] does it once, for callers
// with no informer. [Plan] only says what either would do.
//
// A route is deleted only if its destination lies wholly inside one of
// [Options.ClusterCIDRs]. The Kubernetes permissions needed are list and watch
// on Nodes, patch on nodes/status, and create and patch on Events.
//
// # How it works
//
// The unit of work is a destination: one range of addresses. Its desired state is the
// Node that claims it as a Pod CIDR, its owner. Its actual state is the routes that the
// cloud has for it, as far as listings and our own writes tell.
//
//	Node events ─▶ claims ───────┐
//	                             ├─▶ decide ─▶ next ─▶ one call ─┐
//	listings ────▶ actual state ─┘      │                        │
//	                    ▲               └─▶ NetworkUnavailable   │
//	                    └────────────── its result ──────────────┘
//
// The actual state is in one of four phases:
//
//	phase            event                                          next phase
//	───────────────  ─────────────────────────────────────────────  ───────────────
//	current          a write is sent                                writing
//	                 our knowledge is too old, or is contradicted   awaitingListing
//	                 listings lack a route that we just created     awaitingRepeat
//	writing          the call ends, and its outcome is known        current
//	                 it ends otherwise                              awaitingListing
//	awaitingListing  a later listing shows our writes               current
//	                 listings lack a route that we just created     awaitingRepeat
//	awaitingRepeat   the create is sent again                       writing
//	                 a listing shows the route after all            current
//
// Listings may lag, so for a minute one that contradicts our own writes is not
// believed. At most it has a create repeated, which is harmless.
//
// # Where to change what
//
// The table holds all Nodes and destinations. It makes no call and reads no clock, so
// each rule is a function of the table and a time:
//
//	table.go        what a Node event changes
//	listing.go      what a listing changes
//	writes.go       which call comes next, and what its result changes
//	actual.go       the transitions above
//	decide.go       which routes to delete and create
//	condition.go    what NetworkUnavailable should be
//	overlaps.go     who gets a Pod CIDR that several Nodes claim
//	hold.go         when the Nodes may be the wrong ones, so that routes stay
//	replacement.go  when a working route may be given up for another
//	evidence.go     how fresh our knowledge must be for a write
//	retry.go        when a failed write is tried again
//
// The syncer (syncer*.go) makes the calls, under one lock that it releases for each.
// The Controller (controller*.go) and Reconcile say when.
package routes
