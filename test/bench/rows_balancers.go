package main

// balancerRow is [compared] for the service controller, to which the watch gate means nothing.
func balancerRow(label, test, metric string, u unit) row {
	r := compared(label, test, metric, u)
	r.others = r.others[:1]
	return r
}

func balancerRows() []row {
	return []row{
		balancerRow("A new Service gets its address, 5 s after a restart with 500 others",
			"NewServiceAfterARestart", "seconds", seconds),
		balancerRow("Ten of those 500 are deleted in turn: the slowest", "DeletedServiceAfterARestart", "seconds", seconds),
		balancerRow("Ten new Services, beside 100 whose ensures fail after 10 s: the slowest",
			"NewServiceBesideFailingOnes", "seconds", seconds),
		balancerRow("50 balancers get a new Node", "BalancersGetANewNode", "seconds", seconds),
		balancerRow("A balancer gets a Node's new address", "BalancersFollowAnAddress", "seconds", seconds),
		balancerRow("It gets a new Node, although for 5 s updates fail and gets say absent",
			"UpdateFailsWhileGetSaysAbsent", "seconds", seconds),
		balancerRow("A half-built balancer's Service is deleted: leaks", "HalfBuiltBalancer", "leaks", count),
		balancerRow("Calls that overlap on one Service, under 20 edits and joins", "OverlapOnOneService", "overlaps", count),
		balancerRow("Writes to the API and the cloud in an idle day", "IdleDayOfBalancers", "writes", count),
	}
}

func balancerCostRows() []row {
	edit := balancerRow("CPU for one Service's edit, 50 Services and 5,000 Nodes",
		"CostOfBalancers/50-services", "cpu-seconds", seconds)
	largeEdit := balancerRow("The same, 5,000 Services", "CostOfBalancers/5000-each", "cpu-seconds", seconds)
	heap := balancerRow("Heap, 500 Services and 500 Nodes", "CostOfBalancers/500-each", "bytes", size)
	largeHeap := balancerRow("The same, 5,000 of each", "CostOfBalancers/5000-each", "bytes", size)
	return []row{edit, largeEdit, growth(largeEdit, edit).atMost(2), heap, largeHeap, growth(largeHeap, heap).atMost(12)}
}
