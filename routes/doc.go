// Package routes gives each Pod CIDR of each Node a route in the cloud, and
// keeps the Node's NetworkUnavailable condition true to the facts.
//
// A [Controller] does so continuously: a Node that joins costs one cloud call,
// and a periodic listing repairs drift. [Reconcile] does it once, for callers
// with no informer. [Plan] only says what either would do.
//
// A route is deleted only if its destination lies wholly inside one of
// [Options.ClusterCIDRs]. The Kubernetes permissions needed are list and watch
// on Nodes, patch on nodes/status, and create and patch on Events.
//
// # How it works
//
// The unit of work is a destination: one range of addresses, the Nodes that claim
// it, and a belief about the routes that the cloud has for it. Comparing the claims
// with the belief gives a [State], and the writes that are due. The belief is in one
// of four phases:
//
//	          a write begins             its outcome is unknown
//	settled ─────────────────▶ writing ─────────────────────────▶ unsettled
//	 │ ▲ ▲                      │   ▲                              │   ▲
//	 │ │ └─ its outcome is known┘   │                              │   │
//	 │ └────────────────────────────┼─ a listing shows our writes ─┘   │
//	 │                              │ the create is repeated           │
//	 ├─ listings lack a route ─▶ doubted                               │
//	 │  that we just created                                           │
//	 └─ the next write needs a newer listing ──────────────────────────┘
//
// Listings may lag, so for a minute one that contradicts our own writes is not
// believed. It can only make a route doubted, which is harmless.
//
// The transitions are in belief.go and the decisions in decide.go. Neither makes a
// call or reads the clock. The syncer makes the calls, and the Controller and
// Reconcile say when.
package routes
