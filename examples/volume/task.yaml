# Builds a data set once. Later clusters find it on the volume, and run where the volume is.
name: cached

volumes:
  ~/cache: cache

setup: |
  if [ -e ~/cache/numbers.txt ]; then
    echo 'found the data set'
  else
    echo 'building the data set'
    seq 100000 >~/cache/partial && mv ~/cache/partial ~/cache/numbers.txt
  fi

run: wc -l <~/cache/numbers.txt
