package main

// table is a part of the page, which names it in a comment.
type table struct {
	name string
	// columns are those before ccmkit's.
	columns []string
	rows    []row
}

// row is one measure. Less is better in all of them. A nil cell is left empty.
type row struct {
	label  string
	unit   unit
	others []cell
	ours   cell
	// target is the most that ours may be.
	target cell
	// chart is the row's label in the chart, if it is there.
	chart string
}

// compared is a row of the reference model, with the target that its test holds, if any.
func compared(label, test, metric string, u unit) row {
	of := func(contender string) cell { return figure(test + "/" + contender + " " + metric) }
	return row{
		label:  label,
		unit:   u,
		others: []cell{of("stock"), of("stock-watch")},
		ours:   of("ccmkit"),
		target: figure(test + "/ccmkit " + metric + "-target"),
	}
}

// beside is a row with one other column.
func beside(label string, other, ours cell, u unit) row {
	return row{label: label, unit: u, others: []cell{other}, ours: ours}
}

func alone(label string, ours cell, u unit) row { return row{label: label, unit: u, ours: ours} }

func (r row) atMost(target float64) row { r.target = fixed(target); return r }
func (r row) charted(label string) row  { r.chart = label; return r }

// growth is how many times one row's values are another's.
func growth(large, small row) row {
	r := alone("Growth", large.ours.over(small.ours), times)
	for i := range min(len(large.others), len(small.others)) {
		r.others = append(r.others, large.others[i].over(small.others[i]))
	}
	return r
}

var stockColumns = []string{"Stock", "Stock, watch gate"}

var tables = []table{
	{"joins", stockColumns, []row{
		compared("A Node joins 1,000 others: time to routable, p99", "Join/10s", "p99", seconds).charted("Join to routable, p99"),
		compared("The same with a 5 min period", "Join/5m0s", "p99", seconds),
		compared("A join 15 s after that of a Node whose create hangs for 5 min", "JoinWhileACallHangs", "seconds", seconds).
			charted("Join while another call hangs"),
		compared("The slowest join beside 100 Nodes whose creates fail in 1 ms to 1 s",
			"JoinBesideHopelessNodes/fast", "slowest", seconds),
		compared("The same when they fail in 5 s to 5 min", "JoinBesideHopelessNodes/slow", "slowest", seconds),
		compared("The slowest repair of a removed route, 5 min period", "Repair", "slowest", seconds),
	}},
	{"bulk", stockColumns, []row{
		compared("Cold start: route 1,000 Nodes", "ColdStart", "seconds", seconds).charted("Cold start, 1,000 Nodes"),
		compared("The same, throttled (the limit is 181 s)", "ThrottledColdStart/1000", "seconds", seconds).
			charted("The same, throttled"),
		compared("Calls rejected in that run", "ThrottledColdStart/1000", "rejected", count).
			charted("Calls rejected in that run"),
		compared("Throttled, 5,000 Nodes (981 s)", "ThrottledColdStart/5000", "seconds", seconds),
		compared("Share of calls rejected in that run", "ThrottledColdStart/5000", "rejected-percent", percent),
		compared("1,000 Nodes at 1 write a second (901 s)", "OtherThrottles/slow", "seconds", seconds),
		compared("At 15 a second (61 s)", "OtherThrottles/fast", "seconds", seconds),
		compared("At 5 a second, and half that after 90 s (271 s)", "OtherThrottles/halving", "seconds", seconds),
		compared("With 300 writes that refill once a minute (181 s)", "OtherThrottles/quota", "seconds", seconds),
		compared("Initialize 1,000 Nodes", "Initialize", "seconds", seconds).charted("Initialize 1,000 Nodes"),
		compared("The same with 16 workers", "Initialize/workers", "seconds", seconds),
		compared("Initialize and route 1,000 Nodes that join at once", "ScaleUp", "seconds", seconds),
		compared("The same with 16 workers", "ScaleUp/workers", "seconds", seconds),
		compared("Delete 1,000 terminated Nodes of 5,000", "MassDeletion", "seconds", seconds).
			charted("Delete 1,000 terminated Nodes"),
		compared("The same with 16 workers", "MassDeletion/workers", "seconds", seconds),
		compared("Delete one terminated Node", "OneDeletion", "seconds", seconds).charted("Delete one terminated Node"),
	}},
	{"idle", stockColumns, []row{
		compared("Route listings, 1,000 Nodes", "IdleHour/10s", "listings", count),
		compared("The same with a 5 min period", "IdleHour/5m0s", "listings", count),
		compared("Lookups to refresh addresses", "IdleHour/10s", "lookups", count),
		compared("Writes to the API and the cloud", "IdleHour/10s", "writes", count),
		compared("Log volume", "IdleHour/10s", "log-bytes", size).charted("Log of an idle hour"),
		compared("Lookups of whether 10 stopped Nodes exist or are shut down", "StoppedNodes", "lookups", count).
			charted("Lookups an hour, 10 stopped Nodes"),
	}},
	{"safety", stockColumns, []row{
		compared("A CIDR passes to a new Node 100 times: called routable with no route", "HandOver", "misled", count),
		compared("A foreign route wider than the cluster CIDR: deleted", "ForeignRoutes/wider", "deleted", count),
		compared("100 live routes and no Nodes: deleted", "ForeignRoutes/no-nodes", "deleted", count),
		compared("Wrong region, 100 live Nodes not Ready beside 10 that are: deleted",
			"LiveNodes/wrong-region", "deleted", count),
		compared("The same with no Ready Node at all", "LiveNodes/wrong-region-none-ready", "deleted", count),
		compared("A live Node, and one wrong answer: deleted", "LiveNodes/wrong-answer", "deleted", count),
		compared("A new Node that the cloud shows after 2 min: deleted", "LiveNodes/young", "deleted", count),
		compared("Another provider's Node: deleted", "LiveNodes/foreign", "deleted", count),
	}},
	{"cost", stockColumns, costRows()},
	{"balancers", []string{"Stock"}, balancerRows()},
	{"balancer-cost", []string{"Stock"}, balancerCostRows()},
	{"real-server", []string{"Stock"}, []row{
		onRealServer("Until all are initialized and routable", "converged-s", seconds),
		onRealServer("Requests about Nodes", "node-requests", count),
		onRealServer("Of those, refused as conflicts", "conflicts", count),
		onRealServer("Events written by then", "event-requests", count),
		onRealServer("CPU time of the manager", "cpu-s", seconds),
		onRealServer("Peak resident memory of the manager", "peak-B", size),
		onRealServer("Its resident memory with no Nodes", "empty-B", size),
	}},
	{"health", []string{"kube-controller-manager"}, []row{
		beside("Unknown after the deadline, ccmkit running beside it",
			figure("Lateness/kube-controller-manager most-late-s"), figure("Lateness/beside most-late-s"),
			seconds).atMost(0.7),
		beside("The same, ccmkit in its place",
			figure("Lateness/kube-controller-manager most-late-s"), figure("Lateness/in_place most-late-s"),
			seconds).atMost(0.7),
	}},
	{"failover", nil, []row{
		alone("AWS, instance stopped: median", figure("Failover/aws-stopped median-s"), seconds),
		alone("AWS, instance stopped: slowest", figure("Failover/aws-stopped worst-s"), seconds).atMost(30),
		alone("The same with a StatefulSet and kube-scheduler",
			figure("Failover/statefulset-stopped worst-s"), seconds).atMost(30),
		alone("AWS, instance hangs and is stopped after 60 s: slowest", figure("Failover/aws-hung worst-s"), seconds).atMost(85),
		alone("The same with a StatefulSet and kube-scheduler", figure("Failover/statefulset-hung worst-s"), seconds).atMost(85),
		alone("AWS, instance terminated: slowest", figure("Failover/aws-terminated worst-s"), seconds).atMost(60),
		alone("GCE, VM deleted: slowest", figure("Failover/gce-deleted worst-s"), seconds).atMost(60),
		alone("GCE, VM merely not found, so never fenced: slowest", figure("Failover/gce-not-found worst-s"), seconds),
		alone("A waiting Pod is told who holds its disk", figure("BlockerEvent event-s"), seconds).atMost(45),
	}},
	{"clouds", nil, append(cloudRows("AWS", "aws"), cloudRows("GCE", "gce")...)},
	{"attach", []string{"One disk a call"}, []row{
		alone("The slowest report, after the cloud shows the disk attached", figure("Attaches late"), seconds).atMost(2),
		{
			label:  "Polls",
			unit:   count,
			others: []cell{figure("Attaches single")},
			ours:   figure("Attaches polls"),
			target: figure("Attaches single").over(fixed(10)),
		},
	}},
	{"teardown", []string{"Phase by phase", "Passes that do not wait"}, teardownRows()},
}

func costRows() []row {
	join := compared("CPU for one join, 500 Nodes", "CostOfAJoin/500", "cpu-seconds", seconds)
	largeJoin := compared("The same, 50,000 Nodes", "CostOfAJoin/50000", "cpu-seconds", seconds)
	pass := compared("CPU of a drift pass that finds nothing, 5,000 Nodes", "CostOfADriftPass/5000", "cpu-seconds", seconds)
	largePass := compared("The same, 50,000 Nodes", "CostOfADriftPass/50000", "cpu-seconds", seconds)
	allocations := compared("Allocations of that pass, 5,000 Nodes", "CostOfADriftPass/5000", "allocations", count)
	pass.target, allocations.target = pass.others[0].over(fixed(5)), allocations.others[0].over(fixed(5))
	start := alone("CPU of a cold start, 5,000 Nodes", figure("CostOfAColdStart/5000 cpu-seconds"), seconds)
	largeStart := alone("The same, 50,000 Nodes", figure("CostOfAColdStart/50000 cpu-seconds"), seconds)
	heap := compared("The same during a round", "Heap/5000", "bytes-per-node", size).atMost(2048)
	largeHeap := alone("The same, 50,000 Nodes", figure("Heap/50000/ccmkit bytes-per-node"), size).atMost(2048)
	return []row{
		join, largeJoin.charted("CPU for one join, 50,000 Nodes"), growth(largeJoin, join).atMost(2),
		pass.charted("CPU of a drift pass, 5,000 Nodes"), largePass, growth(largePass, pass).atMost(12), allocations,
		start, largeStart, growth(largeStart, start),
		compared("Heap a Node, 5,000 Nodes, between rounds of address refreshes",
			"Heap/5000", "bytes-per-node-between-rounds", size).atMost(2048),
		heap, largeHeap,
		alone("Growth of the whole", largeHeap.ours.over(heap.ours).over(fixed(5000.0/50_000)), times).atMost(12),
		alone("Heap a Node, 5,000 Nodes, after 10,000 joins and leaves",
			figure("HeapUnderChurn bytes-per-node-after-10000"), size),
		alone("After 100,000", figure("HeapUnderChurn bytes-per-node-after-100000"), size),
	}
}

func onRealServer(label, metric string, u unit) row {
	return beside(label, figure("ScaleUp/stock "+metric), figure("ScaleUp/ccmkit "+metric), u)
}

func cloudRows(label, cloud string) []row {
	return []row{
		alone(label+": calls to serve 40 Nodes that are waiting", figure("Join/"+cloud+"/waiting calls"), count),
		alone(label+": the same when one joins every 50 ms", figure("Join/"+cloud+"/every-50ms calls"), count),
		alone(label+": the same when one joins every 200 ms", figure("Join/"+cloud+"/every-200ms calls"), count),
		alone(label+": the same when one joins every second", figure("Join/"+cloud+"/every-1s calls"), count),
		alone(label+": five are terminated, until their Nodes and routes are gone", figure("Loss/"+cloud+" gone-s"), seconds),
	}
}

func teardownRows() []row {
	plan := alone("Planning 10,000 resources", figure("Plan/10000 ns/op"), nanoseconds)
	largePlan := alone("Planning 100,000", figure("Plan/100000 ns/op"), nanoseconds)
	return []row{
		{
			label: "Time against the critical path, the worst of 10 graphs", unit: times,
			others: []cell{figure("Teardowns phases"), figure("Teardowns passes")},
			ours:   figure("Teardowns ours"),
			target: fixed(1.1),
		},
		plan, largePlan, growth(largePlan, plan),
	}
}
