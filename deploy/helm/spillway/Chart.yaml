apiVersion: v2
name: spillway
description: An exact, fast rate-limit decision server for Envoy and Istio
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
