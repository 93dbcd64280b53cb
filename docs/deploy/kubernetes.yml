# The app listens on 0.0.0.0:8080, and calls `Admin::new().listen_on("0.0.0.0:9090")`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
    spec:
      # The pause below, the 25 seconds of a graceful shutdown, and some to spare.
      terminationGracePeriodSeconds: 35
      containers:
        - name: app
          image: app:1.0.0
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /livez, port: admin }
            periodSeconds: 5
          lifecycle:
            # Endpoints are withdrawn while the pod ends, not before. This keeps it accepting until then.
            preStop:
              sleep: { seconds: 5 }
