package model

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReadNode returns a Node as the cluster has it.
func (w *World) ReadNode(n *Node) *v1.Node {
	w.t.Helper()
	node, err := w.cluster.CoreV1().Nodes().Get(w.ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		w.t.Fatal(err)
	}
	return node
}

// ChangeNode changes a Node's metadata, spec and status, as another component would.
func (w *World) ChangeNode(n *Node, change func(*v1.Node)) {
	w.t.Helper()
	node := w.ReadNode(n)
	change(node)
	node.ResourceVersion = ""
	_, err := w.cluster.CoreV1().Nodes().UpdateStatus(w.ctx, node, metav1.UpdateOptions{})
	w.must(err)
	_, err = w.cluster.CoreV1().Nodes().Update(w.ctx, node, metav1.UpdateOptions{})
	w.must(err)
}
