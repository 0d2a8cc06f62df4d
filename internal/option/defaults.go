package option

import "time"

// The defaults that the conformance suite's advice starts from, as well as the controllers.
const (
	DefaultConfirmAfter        = 15 * time.Second
	DefaultMinNodeAge          = 5 * time.Minute
	DefaultCallTimeout         = 5 * time.Minute
	DefaultLoadBalancerTimeout = 30 * time.Minute
)
