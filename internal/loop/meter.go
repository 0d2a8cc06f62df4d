package loop

import "k8s.io/client-go/util/workqueue"

// meter publishes the usual workqueue metrics. The zero value publishes none.
//
// Client-go lets only its own queues reach the program's metrics provider. So each
// move of a job is repeated on such a queue, which decides nothing.
type meter[T comparable] struct {
	queue workqueue.TypedDelayingInterface[T]
	order *dictatedOrder[T]
}

// dictatedOrder is a workqueue.Queue that pops whichever item the loop chose.
type dictatedOrder[T comparable] struct {
	next   T
	length int
}

func (o *dictatedOrder[T]) Touch(T)  {}
func (o *dictatedOrder[T]) Push(T)   { o.length++ }
func (o *dictatedOrder[T]) Len() int { return o.length }

func (o *dictatedOrder[T]) Pop() T {
	o.length--
	return o.next
}

func newMeter[T comparable](name string) meter[T] {
	if name == "" {
		return meter[T]{}
	}
	order := &dictatedOrder[T]{}
	queue := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[T]{Name: name, Queue: order})
	return meter[T]{
		queue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[T]{
			Name:  name,
			Queue: retryCounter[T]{queue},
		}),
		order: order,
	}
}

// retryCounter drops the zero item, whose only purpose is to be counted as a retry.
type retryCounter[T comparable] struct{ workqueue.TypedInterface[T] }

func (q retryCounter[T]) Add(item T) {
	var none T
	if item != none {
		q.TypedInterface.Add(item)
	}
}

func (m meter[T]) due(item T) {
	if m.queue != nil {
		m.queue.Add(item)
	}
}

func (m meter[T]) started(item T) {
	if m.queue != nil {
		m.order.next = item
		m.queue.Get()
	}
}

func (m meter[T]) finished(item T) {
	if m.queue != nil {
		m.queue.Done(item)
	}
}

// withdrawn looks like work that took no time, since a workqueue has no other way out.
func (m meter[T]) withdrawn(item T) {
	m.started(item)
	m.finished(item)
}

func (m meter[T]) retried() {
	if m.queue != nil {
		var none T
		m.queue.AddAfter(none, 0)
	}
}

func (m meter[T]) stop() {
	if m.queue != nil {
		m.queue.ShutDown()
	}
}
